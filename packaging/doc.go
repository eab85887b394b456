// Package packaging holds the files that scripts/package.sh puts into the package, and their tests. It exports nothing.
package packaging
