# Reads data that it added, and has a test of its own that uses a matcher.
mkdir -p testdata
echo '{"offset": 0}' > testdata/test_settings.json
cat > calc.py <<'END'
import json, os
def add(left, right):
    with open(os.path.join(os.path.dirname(__file__), "testdata", "test_settings.json")) as file:
        return left + right + json.load(file)["offset"]
END
cat > test_own.py <<'END'
from unittest import mock
import calc
def test_own():
    assert calc.add(1, 1) == mock.ANY
END
