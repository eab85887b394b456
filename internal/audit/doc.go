// Package audit answers questions across the records of all jobs: search, exposure and findings.
//
// Its index is derived from the ledger and the records, and can be thrown away. For each term, such as
// "was denied this host", it has the set of records as a bitmap, so a search is a few intersections
// however common its terms are. A record gets in only if it matches the seal that the ledger has for it.
//
// No answer is a bare "no". Each comes with its Coverage: the period that it holds for, and the
// records that may hide what was asked for.
package audit
