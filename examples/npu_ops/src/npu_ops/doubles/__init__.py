"""The maths of the ACLNN functions that the simulator lacks, written from CANN's documents."""
