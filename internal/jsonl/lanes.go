package jsonl

import (
	"bytes"
	"sync"
)

var jsonLines = sync.OnceValue(newAutomaton)

// vouchesFor reports whether lines are surely valid rows, with one newline between each
// two and nothing else around them.
//
// Each table lookup needs the result of the one before it, while a processor could do
// several at once. So the lines are cut into four parts, called lanes, that advance
// together. If they do not cut evenly the answer is false, because the scanner is faster
// than one lane alone.
func (a *automaton) vouchesFor(lines []byte) bool {
	var lanes [4][]byte
	shortest, rest := len(lines), lines
	for i := range lanes {
		lanes[i], rest = cutLines(rest, len(rest)/(len(lanes)-i))
		shortest = min(shortest, len(lanes[i]))
	}
	if shortest <= len(lines)/6 {
		return false
	}

	const stride = 1024 // between chances to give up
	states := [4]state{beforeRow, beforeRow, beforeRow, beforeRow}
	for at := 0; at < shortest; at += stride {
		states = a.runTogether(states, lanes[0][at:min(at+stride, shortest)], lanes[1][at:], lanes[2][at:], lanes[3][at:])
		if min(states[0], states[1], states[2], states[3]) == stuck {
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

// runTogether advances the four lanes by len(w) bytes. It is kept from being inlined so
// that its loop's variables fit in registers.
//
//go:noinline
func (a *automaton) runTogether(s [4]state, w, x, y, z []byte) [4]state {
	s0, s1, s2, s3 := s[0], s[1], s[2], s[3]
	_, x, y, z = &a[0], x[:len(w)], y[:len(w)], z[:len(w)] // One bounds check here spares those in the loop.
	for i := range w {
		s0, s1, s2, s3 = a[w[i]][s0%maxStates], a[x[i]][s1%maxStates], a[y[i]][s2%maxStates], a[z[i]][s3%maxStates]
	}
	return [4]state{s0, s1, s2, s3}
}
