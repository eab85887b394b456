// Package retention removes the parts of sealed records that are too old, or that there is no room for.
package retention
