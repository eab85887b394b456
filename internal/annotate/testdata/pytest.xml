<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="1" skipped="1" tests="3" time="0.046" timestamp="2026-12-25T11:31:00.410951+00:00"><testcase classname="tests.test_slug" name="test_ok" time="0.000" /><testcase classname="tests.test_slug.TestSlug" name="test_lower" time="0.001"><failure message="AssertionError: assert 'A' == 'a'&#10;  &#10;  - a&#10;  + A">self = &lt;test_slug.TestSlug object at 0x7f37a4247f50&gt;

    def test_lower(self):
&gt;       assert "A" == "a"
E       AssertionError: assert 'A' == 'a'
E         
E         - a
E         + A

tests/test_slug.py:8: AssertionError</failure></testcase><testcase classname="tests.test_slug" name="test_later" time="0.000"><skipped type="pytest.skip" message="unconditional skip">/workspace/tests/test_slug.py:10: unconditional skip</skipped></testcase></testsuite></testsuites>