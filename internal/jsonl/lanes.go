package jsonl

import (
	"bytes"
	"slices"
	"sync"
)

// width is the number of lanes.
const width = 5

var jsonLines = sync.OnceValue(newAutomaton)

// vouchesFor reports whether lines are surely valid rows, with one newline between each
// two and nothing else around them.
//
// Each table lookup needs the result of the one before it, while a processor could do
// several at once. So the lines are cut into parts, called lanes, that advance
// together. If they do not cut evenly the answer is false, because the scanner is faster
// than one lane alone.
func (a *automaton) vouchesFor(lines []byte) bool {
	var lanes [width][]byte
	shortest, rest := len(lines), lines
	for i := range lanes {
		lanes[i], rest = cutLines(rest, len(rest)/(len(lanes)-i))
		shortest = min(shortest, len(lanes[i]))
	}
	if shortest <= len(lines)/(width*3/2) {
		return false
	}

	const stride = 1024 // between chances to give up
	states := [width]state{beforeRow, beforeRow, beforeRow, beforeRow, beforeRow}
	for at := 0; at < shortest; at += stride {
		states = a.runTogether(states, lanes[0][at:min(at+stride, shortest)], lanes[1][at:], lanes[2][at:], lanes[3][at:], lanes[4][at:])
		if slices.Contains(states[:], stuck) {
			return false
		}
	}
	for i, lane := range lanes {
		if a.run(states[i], lane[shortest:]) != afterRow {
			return false
		}
	}
	return true
}

// cutLines cuts at the first newline after size bytes, or else at the end.
func cutLines(lines []byte, size int) (first, rest []byte) {
	if i := bytes.IndexByte(lines[size:], '\n'); i >= 0 {
		return lines[:size+i], lines[size+i+1:]
	}
	return lines, nil
}

func (a *automaton) run(s state, input []byte) state {
	for _, c := range input {
		s = a[c][s%maxStates]
	}
	return s
}

// runTogether advances the lanes by len(v) bytes. It is kept from being inlined so
// that its loop's variables fit in registers.
//
//go:noinline
func (a *automaton) runTogether(s [width]state, v, w, x, y, z []byte) [width]state {
	s0, s1, s2, s3, s4 := s[0], s[1], s[2], s[3], s[4]
	_, w, x, y, z = &a[0], w[:len(v)], x[:len(v)], y[:len(v)], z[:len(v)] // One bounds check here spares those in the loop.
	for i := range v {
		s0 = a[v[i]][s0%maxStates]
		s1 = a[w[i]][s1%maxStates]
		s2 = a[x[i]][s2%maxStates]
		s3 = a[y[i]][s3%maxStates]
		s4 = a[z[i]][s4%maxStates]
	}
	return [width]state{s0, s1, s2, s3, s4}
}
