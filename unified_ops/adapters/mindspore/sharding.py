def check_strategy(*a): pass
