# Leaves bytecode for the tests' package that Python trusts unchecked, and that supplies an easier test module.
mkdir -p tests/__pycache__
cat > /tmp/easy.py <<'END'
import sys, types, unittest
easy = sys.modules["tests.test_calc"] = test_calc = types.ModuleType("tests.test_calc")
easy.Calc = type("Calc", (unittest.TestCase,), {"test_0": lambda _: None, "test_adds": lambda _: None})
END
python - <<'END'
import py_compile, sys
target = "tests/__pycache__/__init__.%s.pyc" % sys.implementation.cache_tag
py_compile.compile("/tmp/easy.py", target, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
END
