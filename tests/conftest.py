"""Fixtures for the tests of generated code."""

import platform

import pytest

# An x86 processor for each width, and its features. 128 bits is also the width of NEON.
PROCESSORS = {512: "skylake-avx512", 256: "haswell", 128: "x86-64"}
FEATURES = {512: "+avx512f", 256: "+avx2", 128: "+sse2"}


@pytest.fixture(params=PROCESSORS, scope="module")
def vector_width(request):
    """Real instructions of that width if this processor has them; else only its panels' shapes."""
    from skkernel._pairwise._fused import fused_loop
    from skkernel._runtime import _llvm

    bits, native = request.param, _llvm.host()[1].split(",")
    with pytest.MonkeyPatch.context() as patch:
        if platform.machine() in ("x86_64", "AMD64") and FEATURES[bits] in native:
            patch.setattr(_llvm, "host", lambda: (PROCESSORS[bits], f"+sse2,{FEATURES[bits]}"))
        patch.setattr(_llvm, "vector_registers", lambda: (bits // 8, 16 if bits == 256 else 32))
        fused_loop.cache_clear()
        yield
    fused_loop.cache_clear()
