"""When the builder compiles, when it does not, and what it says when it cannot."""

import ctypes
import errno
import fcntl
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import unified_ops as uo
from unified_ops.kernels.build import builder, toolchain


def answer(library):
    return ctypes.CDLL(str(library)).answer()


def write_project(folder):
    folder.mkdir(exist_ok=True)
    (folder / "answer.h").write_text("#define BASE 40\n")
    (folder / "answer.cpp").write_text(
        '#include "answer.h"\n#ifndef MORE\n#define MORE 2\n#endif\n'
        'extern "C" int answer() { return BASE + MORE; }\n'
    )
    return folder / "answer.cpp"


def write_compiler(path, *arguments):
    path.write_text(f'#!/bin/sh\nexec {shutil.which("g++")} {" ".join(arguments)} "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIFIED_OPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    return write_project(tmp_path)


def test_a_build_says_so_once_and_the_next_starts_no_process(source, monkeypatch, capsys):
    library = uo.OpBuilder("answer", [source]).build()
    assert answer(library) == 42
    (line,) = capsys.readouterr().err.splitlines()
    assert "compiling answer" in line

    source.touch()
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: pytest.fail("started a process"))
    assert uo.OpBuilder("answer", [source]).build() == library
    assert capsys.readouterr().err == ""


def test_an_edited_header_is_seen_even_with_its_size_and_date_kept(source):
    header = source.with_suffix(".h")
    before = header.stat()
    assert answer(uo.OpBuilder("answer", source).build()) == 42
    header.write_text("#define BASE 50\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(uo.OpBuilder("answer", source).build()) == 52


def test_a_header_edited_during_the_build_is_not_taken_for_built(source, tmp_path, monkeypatch):
    compiler = tmp_path / "editing-compiler"
    compiler.write_text(f'#!/bin/sh\ng++ "$@" && echo "#define BASE 50" > {tmp_path}/answer.h\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    assert answer(uo.OpBuilder("answer", source).build()) == 42
    assert answer(uo.OpBuilder("answer", source).build()) == 52


def test_a_changed_flag_rebuilds(source):
    assert answer(uo.OpBuilder("answer", source).build()) == 42
    assert answer(uo.OpBuilder("answer", source, cflags=["-DMORE=3"]).build()) == 43


def test_a_compiler_replaced_in_place_rebuilds(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", write_compiler(tmp_path / "my compiler", "-DMORE=5"))
    assert answer(uo.OpBuilder("answer", source).build()) == 45
    write_compiler(tmp_path / "my compiler", "-DMORE=60")
    assert answer(uo.OpBuilder("answer", source).build()) == 100


def test_a_changed_archive_rebuilds(source, tmp_path):
    source.write_text('extern "C" int part();\nextern "C" int answer() { return part(); }\n')
    for value in (1, 2):
        code = f'extern "C" int part() {{ return {value}; }}'
        command = ["g++", "-fPIC", "-xc++", "-c", "-", "-o", tmp_path / "part.o"]
        subprocess.run(command, input=code, text=True, check=True, timeout=60)
        assert answer(uo.OpBuilder("a", source, ldflags=[tmp_path / "part.o"]).build()) == value


def test_an_archive_that_the_linker_found_by_name_rebuilds(source, tmp_path):
    source.write_text('extern "C" int part();\nextern "C" int answer() { return part(); }\n')
    for value in (1, 2):
        code = f'extern "C" int part() {{ return {value}; }}'
        command = ["g++", "-fPIC", "-xc++", "-c", "-", "-o", "part.o"]
        subprocess.run(command, input=code, text=True, check=True, timeout=60)
        subprocess.run(["ar", "rcs", "libpart.a", "part.o"], check=True, timeout=60)
        library = uo.OpBuilder("a", source, ldflags=[f"-L{tmp_path}", "-lpart"]).build()
        assert answer(library) == value


def test_a_system_header_rebuilds_but_an_image_may_lack_it(source, tmp_path, monkeypatch):
    header = tmp_path / "system" / "base.h"
    header.parent.mkdir()
    source.write_text('#include <base.h>\nextern "C" int answer() { return BASE; }\n')
    build = uo.OpBuilder("answer", source, cflags=["-isystem", header.parent]).build
    for base in (1, 2):
        header.write_text(f"#define BASE {base}\n")
        assert answer(build()) == base
    header.unlink()
    monkeypatch.setenv("UNIFIED_OPS_NO_JIT", "1")
    assert answer(build()) == 2


def test_it_builds_on_a_file_system_with_no_locks(source, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    with ThreadPoolExecutor(3) as pool:
        libraries = pool.map(lambda _: uo.OpBuilder("answer", source).build(), range(3))
    assert list(map(answer, libraries)) == [42] * 3


@pytest.mark.parametrize("changed", ["framework", "package", "processor"])
def test_a_new_version_or_processor_rebuilds(changed, source, monkeypatch, capsys):
    class Bridge(uo.OpBuilder):
        version = "1.0"

        def get_fingerprint(self):
            return [self.version]

    bridge = Bridge("answer", source, cflags=["-march=native"])
    bridge.build()
    if changed == "framework":
        bridge.version = "1.1"
    elif changed == "package":
        monkeypatch.setattr(builder, "_version", lambda: "99")
    else:
        monkeypatch.setattr(toolchain, "cpu_features", lambda: "flags: fpu")
    assert answer(bridge.build()) == 42
    assert capsys.readouterr().err.count("compiling") == 2


@pytest.mark.parametrize("damage", ["truncated", "zeroed", "deleted", "manifest"])
def test_a_damaged_build_is_made_again(damage, source):
    library = uo.OpBuilder("answer", source).build()
    whole = library.read_bytes()
    if damage == "deleted":
        library.unlink()
    elif damage == "manifest":
        (library.parent / "manifest.json").write_text('["answer", [')
    else:
        library.write_bytes(whole[:1000] if damage == "truncated" else bytes(len(whole)))
    assert answer(uo.OpBuilder("answer", source).build()) == 42


@pytest.mark.parametrize("name", ["two words", "$HOME $in", "a:b", "算子", "#'\"|;&*%=", "a\\b"])
def test_odd_characters_in_paths_work(name, tmp_path, capsys):
    source = write_project(tmp_path / name)
    source = source.rename(tmp_path / f"{name}.cpp")
    options = {"include_paths": [tmp_path / name], "build_dir": tmp_path / name / name}
    for base in (40, 40, 10):
        (tmp_path / name / "answer.h").write_text(f"#define BASE {base}\n")
        assert answer(uo.OpBuilder(name, source, **options).build()) == base + 2
    assert capsys.readouterr().err.count("compiling") == 2


def test_names_and_flags_stay_text(source, tmp_path, cache):
    text = f"$(touch {tmp_path}/ran); `touch {tmp_path}/ran` $out ${{in}} 'a'"
    source.write_text('extern "C" const char* text() { return TEXT; }\n')
    library = uo.OpBuilder(f"../../{text}\nbuild", source, cflags=[f'-DTEXT="{text}"']).build()
    function = ctypes.CDLL(str(library)).text
    function.restype = ctypes.c_char_p
    assert function().decode() == text
    assert library.parent.parent == cache
    assert not (tmp_path / "ran").exists()

    with pytest.raises(uo.UnifiedOpsError, match="line break"):
        uo.OpBuilder("answer", source, cflags=["-DA\nbuild x: run"]).build()


def test_a_subclass_supplies_sources_paths_and_flags(source, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    source.with_suffix(".h").rename(tmp_path / "elsewhere" / "answer.h")
    (tmp_path / "other.cpp").write_text('extern "C" int other() { return 7; }\n')

    class Custom(uo.OpBuilder):
        def get_sources(self):
            return [source, tmp_path / "other.cpp"]

        def get_include_paths(self):
            return [tmp_path / "elsewhere"]

        def get_cflags(self):
            return [*super().get_cflags(), "-DMORE=9"]

        def get_ldflags(self):
            return ["-Wl,--defsym=renamed=other"]

    library = Custom("custom").build()
    assert (answer(library), ctypes.CDLL(str(library)).renamed()) == (49, 7)


def test_a_compile_error_shows_the_first_error_and_the_log_every_time(source):
    source.write_text("int a = first_mistake;\nint b = second_mistake;\n")
    for _ in range(2):
        with pytest.raises(uo.UnifiedOpsError, match=r"answer\.cpp:1:.*first_mistake") as caught:
            uo.OpBuilder("answer", source).build()
        message = str(caught.value)
        assert "second_mistake" not in message
        assert "second_mistake" in Path(message.rpartition(" is in ")[2]).read_text()
    write_project(source.parent)
    assert answer(uo.OpBuilder("answer", source).build()) == 42


def test_a_missing_source_or_library_is_named(source, tmp_path):
    with pytest.raises(uo.UnifiedOpsError, match=r"no file .*absent\.cpp"):
        uo.OpBuilder("answer", tmp_path / "absent.cpp").build()
    with pytest.raises(uo.UnifiedOpsError, match="cannot find -lno_such_library"):
        uo.OpBuilder("answer", source, ldflags=["-lno_such_library"]).build()


def test_warnings_fail_a_strict_build_even_after_a_lenient_one(source, monkeypatch):
    source.write_text('extern "C" int answer() { int unused; return 1; }\n')
    monkeypatch.setenv("UNIFIED_OPS_WERROR", "0")
    assert answer(uo.OpBuilder("answer", source).build()) == 1
    monkeypatch.setenv("UNIFIED_OPS_WERROR", "1")
    with pytest.raises(uo.UnifiedOpsError, match="unused"):
        uo.OpBuilder("answer", source).build()


def test_with_no_compiler_the_cache_serves_and_the_rest_says_what_to_install(source, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    library = uo.OpBuilder("answer", source).build()
    monkeypatch.setenv("PATH", "/nonexistent")
    assert uo.OpBuilder("answer", source).build() == library
    with pytest.raises(uo.UnifiedOpsError, match=r"other.*Install g\+\+"):
        uo.OpBuilder("other", source).build()
    monkeypatch.setenv("CXX", "g++-99")
    with pytest.raises(uo.UnifiedOpsError, match=r"CXX is 'g\+\+-99'"):
        uo.OpBuilder("other", source).build()


def test_no_jit_uses_what_was_built_and_says_what_is_missing(source, monkeypatch):
    library = uo.OpBuilder("answer", source).build()
    monkeypatch.setenv("UNIFIED_OPS_NO_JIT", "1")
    assert uo.OpBuilder("answer", source).build() == library
    with pytest.raises(uo.UnifiedOpsError, match=r"other.*UNIFIED_OPS_NO_JIT.*unified-ops build"):
        uo.OpBuilder("other", source).build()
    source.with_suffix(".h").write_text("#define BASE 0\n")
    with pytest.raises(uo.UnifiedOpsError, match=r"answer\.h has changed"):
        uo.OpBuilder("answer", source).build()


def test_ninja_need_not_be_on_the_path(source, tmp_path, monkeypatch):
    tools = tmp_path / "bin"
    tools.mkdir()
    for tool in ("g++", "as", "ld"):
        (tools / tool).symlink_to(shutil.which(tool, path=os.defpath))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tools))
    assert answer(uo.OpBuilder("answer", source).build()) == 42


def test_the_cache_is_private_whatever_the_umask(source, cache):
    previous = os.umask(0)
    try:
        library = uo.OpBuilder("answer", source).build()
    finally:
        os.umask(previous)
    assert cache.stat().st_mode & 0o777 == 0o700
    assert [p for p in [library.parent, *library.parent.iterdir()] if p.stat().st_mode & 0o22] == []


@pytest.mark.parametrize("level", [0, 1, 2], ids=["library", "entry", "root"])
def test_a_cache_that_others_can_write_is_refused(level, source):
    library = uo.OpBuilder("answer", source).build()
    [library, *library.parents][level].chmod(0o777)
    with pytest.raises(uo.UnifiedOpsError, match=r"other users can write.*UNIFIED_OPS_CACHE_DIR"):
        uo.OpBuilder("answer", source).build()


def test_a_cache_that_belongs_to_another_user_is_refused(source, cache, monkeypatch):
    uo.OpBuilder("answer", source).build()
    if os.geteuid() == 0:
        os.chown(cache, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(uo.UnifiedOpsError, match="belongs to user"):
        uo.OpBuilder("answer", source).build()


def test_an_edit_loop_does_not_fill_the_disk(source):
    for base in range(7):
        source.with_suffix(".h").write_text(f"#define BASE {base}\n")
        library = uo.OpBuilder("answer", source).build()
    assert len(list(library.parent.glob("*.so"))) <= 4
