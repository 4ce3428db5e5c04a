package check

import (
	"bytes"
	"slices"
)

// compareRows counts how the stored rows differ from those sent, which must be
// distinct. A row counts as reordered if it is among the fewest that would have
// to move. Payloads that differ at all yield some count.
func compareRows(sent, stored []byte) Counts {
	indexOf := map[string]int{}
	for row := range bytes.Lines(sent) {
		indexOf[string(row)] = len(indexOf)
	}

	var counts Counts
	var order []int
	found := make([]bool, len(indexOf))
	for row := range bytes.Lines(stored) {
		switch index, known := indexOf[string(row)]; {
		case !known:
			counts[RowsForeign]++
		case found[index]:
			counts[RowsDuplicated]++
		default:
			found[index] = true
			order = append(order, index)
		}
	}
	counts[RowsLost] = len(indexOf) - len(order)
	counts[RowsReordered] = len(order) - longestRise(order)
	return counts
}

// longestRise returns the length of the longest increasing subsequence.
func longestRise(values []int) int {
	var tails []int // tails[n] is the least value that ends a rise of n+1
	for _, value := range values {
		if n, _ := slices.BinarySearch(tails, value); n < len(tails) {
			tails[n] = value
		} else {
			tails = append(tails, value)
		}
	}
	return len(tails)
}
