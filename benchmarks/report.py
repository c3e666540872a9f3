"""Print measurements as Markdown tables."""

import statistics


def progress(record):
    cell = " ".join(str(value) for value in record.values() if not isinstance(value, dict))
    times = ", ".join(
        f"{name} {seconds * 1e6:.1f}" for name, seconds in record.get("seconds", {}).items()
    )
    return f"{cell}: {times} us" if times else cell


def fastest_peer(record):
    peers = {name: time for name, time in record["seconds"].items() if name not in ("ours", "copy")}
    return min(peers, key=peers.get)


def speedup(record):
    return record["seconds"][fastest_peer(record)] / record["seconds"]["ours"]


def over_copy(record):
    return record["seconds"]["ours"] / record["seconds"]["copy"]


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _grid(title, records, show):
    """A row for each op, a column for each dtype and size, and in a cell each thread count."""
    columns = list(dict.fromkeys((each["dtype"], each["rows"]) for each in records))
    columns.sort(key=lambda column: (column[0] != "float32", column[1]))
    rows = []
    for op in dict.fromkeys(each["op"] for each in records):
        cells = [
            [r for r in records if (r["op"], r["dtype"], r["rows"]) == (op, *c)] for c in columns
        ]
        rows.append([f"`{op}`", *(" / ".join(map(show, cell)) for cell in cells)])
    return _table(title, ["Op", *(f"{dtype}, {count}" for dtype, count in columns)], rows)


def _speedup_text(record):
    value = speedup(record)
    return _bold_below(value, 1) + (f" ({fastest_peer(record)})" if round(value, 2) < 1 else "")


def _kernels(records):
    for backward, name in ((False, "Forward"), (True, "Forward and backward")):
        if chosen := [each for each in records if each["backward"] == backward]:
            mean = statistics.geometric_mean(map(speedup, chosen))
            behind = sum(round(speedup(each), 2) < 1 for each in chosen)
            yield _grid(f"{name}: speed over the fastest peer", chosen, _speedup_text)
            yield f"Geometric mean {mean:.2f}. Behind in {behind} of {len(chosen)} cells.\n"
    if large := [each for each in records if not each["backward"] and each["rows"] > 1]:
        yield _grid(
            "Forward: time over a copy into warm memory",
            large,
            lambda record: f"{over_copy(record):.2f}",
        )


def _duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.2f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _ratios(title, records, keys):
    def row(record):
        if "megabytes" in record:
            return [f"{record['megabytes']:.1f} MB", "", ""]
        ours, *peer = record["seconds"].values()
        times = list(map(_duration, (ours, *peer)))
        return [*times, f"{ours / peer[0]:.2f}"] if peer else [*times, "", ""]

    header = [*map(str.capitalize, keys), "Ours", "Peer", "Ours / peer"]
    rows = [[*(str(each[key]) for key in keys), *row(each)] for each in records]
    width = len(header) if any(each[-1] for each in rows) else -2
    return _table(title, header[:width], [each[:width] for each in rows])


def _model(records):
    def pair(record, key):
        ours, peer = record["ours"][key], record["peer"][key]
        return [f"{ours:.0f}", f"{peer:.0f}", _bold_below(ours / peer, 1)]

    header = ["Framework", "Weights"]
    header += [
        f"{key}: {who}" for key in ("Prefill", "Decode") for who in ("ours", "llama.cpp", "ratio")
    ]
    rows = [
        [r["framework"], r["weights"], *pair(r, "prefill"), *pair(r, "decode")] for r in records
    ]
    yield _table("Tokens a second", header, sorted(rows, key=lambda row: row[0] != "torch"))
    rows = [
        [
            r["weights"],
            f"{r['bytes'] * r['ours']['decode'] / r['bandwidth']:.0%} of "
            f"{r['bandwidth'] / 1e9:.0f} GB/s",
            f"{r['outside']:.0%}",
            *(f"{each:.4f}" for each in r["divergence"]),
        ]
        for r in records
        if r["framework"] == "torch"
    ]
    header = [
        "Weights",
        "Share of the bandwidth",
        "Time outside kernels",
        "KL: ours",
        "KL: llama.cpp",
    ]
    yield _table("A step of decoding on torch, and accuracy", header, rows)


def _finetune(records):
    def row(record):
        seconds, megabytes = record["seconds"], record["megabytes"]
        return [
            record["mode"],
            " x ".join(map(str, record["tokens"])),
            *(_duration(seconds[who]) for who in ("ours", "stock")),
            _bold_below(speedup(record), 1),
            *(f"{megabytes[who]:.0f} MB" for who in ("ours", "stock")),
            f"{megabytes['ours'] / megabytes['stock']:.2f}",
        ]

    header = ["Mode", "Tokens", "Time: patched", "Time: stock", "Speed over stock"]
    header += ["Memory: patched", "Memory: stock", "Share of stock's memory"]
    return _table("A step of fine-tuning", header, list(map(row, records)))


def _bold_below(value, least):
    return f"{value:.2f}" if round(value, 2) >= least else f"**{value:.2f}**"


def _products(records):
    rows = [
        [
            r["case"],
            str(r["rows"]),
            _duration(r["seconds"]["ours"]),
            fastest_peer(r),
            _bold_below(speedup(r), 1),
            f"{r['share']:.0%}" if "share" in r else "",
        ]
        for r in records
    ]
    header = ["Case", "Rows", "Ours", "Fastest peer", "Speed over it", "Share of the bandwidth"]
    return _table("Products", header, rows)


def _allocator(records, kernels):
    def over_torch(record):
        return f"{record['seconds']['torch'] / record['seconds']['ours']:.2f}"

    keys = "op", "dtype", "rows", "threads"
    reusing = {
        tuple(map(r.get, keys)): over_torch(r)
        for r in kernels
        if not r["backward"] and "torch" in r["seconds"]
    }
    rows = [
        [f"`{r['op']}`", over_torch(r), reusing.get(tuple(map(r.get, keys)), "")] for r in records
    ]
    return _table(
        "Speed over torch at 8192 rows", ["Op", "As installed", "Both reuse memory"], rows
    )


def tables(records):
    def suite(name):
        return [each for each in records if each["suite"] == name]

    parts = list(_model(suite("model"))) if suite("model") else []
    parts += [_finetune(suite("finetune"))] if suite("finetune") else []
    parts += [_products(suite("products"))] if suite("products") else []
    parts += _kernels(suite("kernels"))
    parts += [_allocator(suite("allocator"), suite("kernels"))] if suite("allocator") else []
    for name, title, keys in (
        ("losses", "Losses", ("case", "dtype")),
        ("optimizer", "AdamW", ("case", "dtype")),
        ("attention", "Attention", ("case", "dtype", "threads")),
        ("paged", "Paged attention", ("case", "dtype")),
        ("calls", "Cost of a call", ("framework", "case")),
        ("launch", "Host cost of an ACLNN launch", ("case",)),
        ("npu_call", "Host cost of a call on the npu", ("case",)),
        ("builds", "Time to build", ("case",)),
    ):
        if suite(name):
            parts.append(_ratios(title, suite(name), keys))
    return "\n".join(parts)
