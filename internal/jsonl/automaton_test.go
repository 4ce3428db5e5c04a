package jsonl

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// isJSONLines is what the automaton may vouch for, by the standard library.
func isJSONLines(lines []byte) bool {
	rows, valid := slowRows(lines)
	return valid && bytes.Equal(bytes.Join(rows, newline), lines)
}

// shortestPaths returns, for each state, an input that reaches it and one that then ends
// the row.
func shortestPaths(a *automaton) (to, from map[state][]byte) {
	to, from = map[state][]byte{beforeRow: {}}, map[state][]byte{afterRow: {}}
	for known := 0; known != len(to)+len(from); {
		known = len(to) + len(from)
		for c := range a {
			for s, next := range a[c] {
				if s := state(s); next != stuck {
					if to[s] != nil && to[next] == nil {
						to[next] = slices.Concat(to[s], []byte{byte(c)})
					}
					if from[next] != nil && from[s] == nil {
						from[s] = slices.Concat([]byte{byte(c)}, from[next])
					}
				}
			}
		}
	}
	return to, from
}

func TestEveryStepOfTheAutomatonIsOneThatJSONAllows(t *testing.T) {
	a := newAutomaton()
	to, from := shortestPaths(a)
	if len(to) < 3000 || len(to) != len(from) {
		t.Fatalf("%d states can be reached, and %d left", len(to), len(from))
	}
	for s, before := range to {
		for c := range a {
			next := a[c][s]
			if next == stuck {
				continue
			}
			if lines := slices.Concat(before, []byte{byte(c)}, from[next]); !isJSONLines(lines) {
				t.Fatalf("it accepts %q", lines)
			}
			if c > 0 && a[c-1][s] == next {
				continue
			}
			// Each way on is tried too, to catch a step that leads to the wrong state.
			for d := range a {
				if last := a[d][next]; last != stuck && (d == 0 || a[d-1][next] != last) {
					if lines := slices.Concat(before, []byte{byte(c), byte(d)}, from[last]); !isJSONLines(lines) {
						t.Fatalf("it accepts %q", lines)
					}
				}
			}
		}
	}
}

const variedRow = `{"a":-0.5E+3, "b": [ ], "c":{"d":{ },"e":["\"\u00e4ä語😀",true,false,null,10]}}`

func TestTheAutomatonVouchesForCommonRowsAndLeavesTheRestToTheScanner(t *testing.T) {
	for row, want := range map[string]bool{
		variedRow:                                true,
		`{"a":{"b":{"c":1}}}`:                    true,
		`{"a":[{"b":[{"c":{"d":[{}]}}]}]}`:       true,
		`{"a":[{"b":[{"c":{"d":[{"e":[]}]}}]}]}`: false,
		`{"a":[[1]]}`:                            false,
		"{}\r":                                   false,
	} {
		body := []byte(strings.Repeat(row+"\n", 100))
		if got := jsonLines().vouchesFor(body[:len(body)-1]); got != want {
			t.Errorf("%q: vouched %t", row, got)
		}
		if rows, err := ParseRows(body); err != nil || rows.Len() != 100 {
			t.Errorf("%q: %d rows, %v", row, rows.Len(), err)
		}
	}
}

func TestNoByteEscapesTheLanes(t *testing.T) {
	for _, rows := range []int{15, 16, 17, 18, 19, 76} { // The last takes more than one stride.
		lines := []byte(strings.Repeat("\n"+variedRow, rows)[1:])
		if !jsonLines().vouchesFor(lines) {
			t.Fatalf("%d good rows were left to the scanner", rows)
		}
		for i, original := range lines {
			for _, c := range []byte("\x00\xff\n") {
				lines[i] = c
				if c != original && jsonLines().vouchesFor(lines) {
					t.Fatalf("%d rows passed with %q at byte %d", rows, c, i)
				}
			}
			lines[i] = original
		}
	}
}

func TestRowsThatStopShortAreRefusedInAnyLane(t *testing.T) {
	const rows = 12
	for broken := range rows {
		for size := 1; size < len(variedRow); size++ {
			lines := slices.Repeat([]string{variedRow}, rows)
			lines[broken] = variedRow[:size]
			if _, err := ParseRows([]byte(strings.Join(lines, "\n"))); err == nil {
				t.Fatalf("row %d passed as %q", broken, lines[broken])
			}
		}
	}
}

func FuzzAutomaton(f *testing.F) {
	f.Add([]byte(variedRow))
	for body := range badBodies {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		if jsonLines().run(beforeRow, lines) == afterRow && !isJSONLines(lines) {
			t.Fatal("it accepts what encoding/json does not")
		}
	})
}
