"""The store of executables is repaired and bounded, and compiling is right on a JAX that lacks what we ask of it."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayes_esr as esr
from bayes_esr import cache
from bayes_esr.backend import executables, fusion, xla_options
from bayes_esr.backend.cache_keys import cache_key
from bayes_esr.backend.kernel_cache import SharedKernels

X = np.linspace(1, 2, 12)
needs_fusion = pytest.mark.skipif(not fusion.is_available(), reason="kernel fusion is off on this JAX")


@pytest.fixture
def compiled(empty_cache, monkeypatch):
    """For each kernel that XLA has compiled, whether it was marked for fusion, and its options."""
    log, compile_ = [], jax.stages.Lowered.compile

    def logged(lowered, options=None):
        result = compile_(lowered, options)
        log.append(("xla_cpu_small_call" in lowered.as_text(), options or {}))
        return result

    monkeypatch.setattr(jax.stages.Lowered, "compile", logged)
    return log


def call(function, *args):
    """As a new process would: nothing is left in memory."""
    executables._recent.clear()
    return SharedKernels(lambda: cache_key(function, *args)).call("test", function, *args, may_reorder=True)


def doubled(u):
    return jax.lax.fori_loop(0, 2, lambda _, total: total + u * X, jnp.zeros_like(u))


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("part", ["compiled", "traced"])
@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b"", lambda b: b[:50] + bytes([b[50] ^ 1]) + b[51:]])
def test_a_damaged_file_is_repaired_in_silence(empty_cache, compiled, part, damage):
    call(doubled, X)
    [path] = files(empty_cache / part)
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_allclose(call(doubled, X), 2 * X**2)
    assert cache.read_entry(path) and len(compiled) == (2 if part == "compiled" else 1)


def test_a_cache_that_cannot_be_written_only_costs_time(empty_cache):
    empty_cache.write_text("a file where the folder should be")
    np.testing.assert_allclose(call(doubled, X), 2 * X**2)


def test_the_least_recently_used_files_go_first(empty_cache, compiled, monkeypatch):
    kernels = [lambda u, k=k: u * k for k in (2.0, 3.0, 5.0)]
    for kernel in kernels[:2]:
        call(kernel, X)
    limit = 1.2 * sum(path.stat().st_size for path in files(empty_cache))
    monkeypatch.setattr(executables, "DISK_LIMIT", limit)
    (empty_cache / "compiled" / "notes.txt").touch()
    for path in files(empty_cache):
        os.utime(path, (0, 0))
    for index in (0, 2, 0, 2):
        call(kernels[index], X)
    assert len(compiled) == 3 and sum(path.stat().st_size for path in files(empty_cache)) <= limit
    np.testing.assert_allclose(call(kernels[1], X), 3 * X)
    assert len(compiled) == 4 and (empty_cache / "compiled" / "notes.txt").exists()


def test_another_processor_or_other_flags_get_their_own_executable(compiled, monkeypatch):
    call(doubled, X)
    monkeypatch.setattr(executables, "_processor", lambda: ("another",))
    call(doubled, X)
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_min_max=false")
    call(doubled, X)
    assert len(compiled) == 3


def test_a_later_process_compiles_nothing_and_the_users_jax_is_left_alone(empty_cache, run_script):
    script = """
        import os
        import jax, jax.numpy as jnp, numpy as np
        from bayes_esr.backend.cache_keys import cache_key
        from bayes_esr.backend.kernel_cache import SharedKernels

        if os.environ["WARM"]:
            jax.stages.Lowered.compile = None
        matrix, before = np.array([[2.0, 1], [0, 1]]), dict(jax.config.values)
        for kernel in (lambda u: matrix @ u, lambda u: jnp.linalg.solve(matrix, u)):
            print(SharedKernels(lambda: cache_key(kernel, np.ones(2))).call(0, kernel, np.ones(2)).tolist())
        assert before.items() <= jax.config.values.items()
        jax.jit(lambda key: jax.random.gamma(key, 2.0))(jax.random.key(0))
    """
    for warm in ("", "yes"):
        output = run_script(script, WARM=warm, JAX_NUM_CPU_DEVICES="2")
        assert output.splitlines() == ["[3.0, 1.0]", "[0.0, 1.0]"]
        assert len(files(empty_cache / "compiled")) == 2


def test_an_executable_that_came_from_the_users_own_jax_cache_is_stored_whole(tmp_path, run_script):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        from bayes_esr.backend.compiling import compile_kernel

        with jax.enable_x64(True):
            print(compile_kernel(lambda u: jnp.sum(jnp.exp(u)), np.zeros(3))(np.zeros(3)))
    """
    theirs = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for ours in ("first", "second", "second"):
        assert float(run_script(script, BAYES_ESR_CACHE=str(tmp_path / ours), **theirs)) == 3


@needs_fusion
def test_only_a_kernel_that_needs_no_runtime_is_fused(compiled):
    np.testing.assert_allclose(call(doubled, X), 2 * X**2)
    np.testing.assert_allclose(call(lambda u: jnp.sort(doubled(u)), -X), np.sort(-2 * X**2))
    assert [is_fused for is_fused, _ in compiled] == [True, False]


@needs_fusion
@pytest.mark.parametrize("update", ["set", "add", "mul", "max"])
@pytest.mark.parametrize(("index", "is_fused"), [(2, True), (slice(1, 4), True), (np.array([5, 0, 3]), False)])
def test_a_kernel_that_scatters_is_fused_only_at_a_single_index(compiled, update, index, is_fused):
    def kernel(u):
        return jax.vmap(lambda row: getattr(doubled(row).at[index], update)(row[7]))(u)

    with jax.enable_x64(True):
        expected = kernel(jnp.stack([X, -X]))
    compiled.clear()
    np.testing.assert_allclose(call(kernel, np.stack([X, -X])), expected)
    assert compiled[0][0] == is_fused


@needs_fusion
def test_a_fused_kernel_may_ignore_its_arguments(compiled):
    assert call(lambda count, *unused: count + 1, np.int32(3), np.ones(2, bool), np.zeros((2, 0))) == 4
    assert compiled[0][0]


@needs_fusion
@pytest.mark.parametrize("refused", [{"xla_cpu_no_such_option": 1}, {"xla_cpu_scheduler_type": "NO_SUCH_VALUE"}])
def test_an_option_that_xla_refuses_is_left_out_with_its_group(compiled, monkeypatch, refused):
    groups = [{"xla_cpu_prefer_vector_width": 512}, {"xla_cpu_enable_fast_min_max": True} | refused]
    monkeypatch.setattr(xla_options, "_TUNING", groups)
    np.testing.assert_allclose(call(doubled, X), 2 * X**2)
    [(is_fused, options)] = compiled
    assert is_fused and groups[0].keys() <= options.keys() and options.keys().isdisjoint(groups[1])


def test_a_fit_is_right_on_a_jax_that_takes_no_option_mark_or_stored_executable(compiled, monkeypatch):
    logged = jax.stages.Lowered.compile

    def without_options(lowered, options=None):
        if options:
            raise jax.errors.JaxRuntimeError("INVALID_ARGUMENT: not supported")
        return logged(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", without_options)
    np.testing.assert_allclose(call(doubled, X), 2 * X**2)
    for module in ("xla_metadata", "serialize_executable"):
        monkeypatch.setitem(sys.modules, f"jax.experimental.{module}", None)
    assert esr.fit("x**a", esr.Gaussian(X, X**1.5, 0.1), start=[1]).parameters["a"] == pytest.approx(1.5)
    assert len(compiled) > 1 and all(each == (False, {}) for each in compiled)
