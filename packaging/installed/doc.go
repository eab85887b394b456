// Package installed tests the package on a host of its own, which scripts/package-test.sh boots. Anywhere else it skips.
package installed
