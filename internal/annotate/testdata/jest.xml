<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="2" failures="1" errors="0" time="0.443">
  <testsuite name="undefined" errors="0" failures="1" skipped="0" timestamp="2026-12-25T11:30:59" time="0.313" tests="2">
    <testcase classname=" sums" name=" sums" time="0.006">
      <failure>Error: expect(received).toBe(expected) // Object.is equality

Expected: 3
Received: 2
    at Object.toBe (/workspace/src/sum.test.js:2:17)
    at Promise.finally.completed (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:1834:28)
    at new Promise (&lt;anonymous&gt;)
    at callAsyncCircusFn (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:1774:10)
    at _callCircusTest (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:1167:40)
    at _runTestInContext (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:1103:3)
    at runTestWithContext (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:996:5)
    at _runTestsForDescribeBlockOnce (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:1008:11)
    at _runTestsForDescribeBlock (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:824:5)
    at run (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:789:3)
    at runAndTransformResultsToJestFormat (/workspace/node_modules/jest-circus/build/jestAdapterInit.js:2300:21)
    at jestAdapter (/workspace/node_modules/jest-circus/build/runner.js:111:19)
    at runTest (/workspace/node_modules/jest-runner/build/index.js:315:7)</failure>
    </testcase>
    <testcase classname=" ok" name=" ok" time="0">
    </testcase>
  </testsuite>
</testsuites>