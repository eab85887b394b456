<?xml version="1.0" encoding="UTF-8" ?>
<testsuite tests="1" failures="1" name="test.example.CartTest" time="0.019" errors="0" skipped="0">
  <testcase classname="test.example.CartTest" name="total" time="0.019">
    <failure message="expected:&lt;3&gt; but was:&lt;4&gt;" type="java.lang.AssertionError">java.lang.AssertionError: expected:&lt;3&gt; but was:&lt;4&gt;
	at org.junit.Assert.fail(Assert.java:89)
	at org.junit.Assert.failNotEquals(Assert.java:835)
	at org.junit.Assert.assertEquals(Assert.java:647)
	at org.junit.Assert.assertEquals(Assert.java:633)
	at test.example.CartTest.total(CartTest.java:4)
</failure>
  </testcase>
</testsuite>