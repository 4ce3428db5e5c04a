package jsonl

import "strings"

// An automaton recognizes JSON Lines with one table lookup for each byte and no
// branches. Having no stack, it spends states on each way in which containers can nest,
// and knows only the common ones. So it can prove rows valid, but not invalid: the
// scanner decides about those that it does not accept.
//
// The table is by byte, then by state. The padding keeps the bytes' rows from competing for
// the same places in the processor's cache.
type automaton [256][maxStates + 32]state

type state uint16

// maxStates is a power of two, so that a remainder by it is cheap and spares a bounds check.
const maxStates = 4096

const (
	// stuck follows any byte that the automaton does not expect, and is never left.
	stuck state = iota
	beforeRow
	afterRow
)

// knows reports whether the automaton can be inside of some containers, outermost first. These
// are as many as fit in maxStates.
func knows(nesting string) bool { return len(nesting) <= 8 && !strings.Contains(nesting, "[[") }

const (
	blanks    = " \t"
	digits    = "0123456789"
	hexDigits = digits + "abcdefABCDEF"
)

// grammar builds an automaton from RFC 8259. Each method adds the paths for one rule.
type grammar struct {
	table *automaton
	last  state
}

func newAutomaton() *automaton {
	g := grammar{new(automaton), afterRow}
	g.object(beforeRow, afterRow, "{")
	g.on(afterRow, "\n", beforeRow)
	return g.table
}

func (g *grammar) newState() state {
	g.last++
	if g.last == maxStates {
		panic("the automaton has run out of states")
	}
	return g.last
}

// on leads from one state to another on any of some bytes, and returns the other.
func (g *grammar) on(from state, anyOf string, to state) state {
	for _, c := range []byte(anyOf) {
		g.table[c][from] = to
	}
	return to
}

func (g *grammar) onRange(from state, low, high int, to state) {
	for c := low; c <= high; c++ {
		g.table[c][from] = to
	}
}

// like returns a new state that leads wherever another leads so far.
func (g *grammar) like(other state) state {
	s := g.newState()
	for c := range g.table {
		g.table[c][s] = g.table[c][other]
	}
	return s
}

// gap returns a new state between tokens.
func (g *grammar) gap() state {
	s := g.newState()
	return g.on(s, blanks, s)
}

func (g *grammar) object(from, to state, nesting string) {
	if !knows(nesting) {
		return
	}
	beforeName, afterName, beforeValue, afterValue := g.gap(), g.gap(), g.gap(), g.gap()
	g.text(beforeName, afterName)
	g.on(afterName, ":", beforeValue)
	g.on(afterValue, ",", beforeName)
	g.on(afterValue, "}", to)
	g.value(beforeValue, afterValue, nesting)
	g.enter(from, "{", beforeName, "}", to)
}

func (g *grammar) array(from, to state, nesting string) {
	if !knows(nesting) {
		return
	}
	beforeValue, afterValue := g.gap(), g.gap()
	g.on(afterValue, ",", beforeValue)
	g.on(afterValue, "]", to)
	g.value(beforeValue, afterValue, nesting)
	g.enter(from, "[", beforeValue, "]", to)
}

// enter opens a container, which either closes at once or goes on as from first.
func (g *grammar) enter(from state, opening string, first state, closing string, to state) {
	empty := g.on(from, opening, g.like(first))
	g.on(empty, blanks, empty)
	g.on(empty, closing, to)
}

// value needs all the paths that leave to, since only the next token ends a number.
func (g *grammar) value(from, to state, nesting string) {
	g.text(from, to)
	g.number(from, to)
	for word := range strings.FieldsSeq("true false null") {
		s, last := from, len(word)-1
		for i := range last {
			s = g.on(s, word[i:i+1], g.newState())
		}
		g.on(s, word[last:], to)
	}
	g.object(from, to, nesting+"{")
	g.array(from, to, nesting+"[")
}

func (g *grammar) number(from, to state) {
	zero, whole, fraction, exponent := g.like(to), g.like(to), g.like(to), g.like(to)
	minus, point, e, sign := g.newState(), g.newState(), g.newState(), g.newState()
	for _, s := range []state{from, g.on(from, "-", minus)} {
		g.on(s, "0", zero)
		g.on(s, digits[1:], whole)
	}
	g.on(whole, digits, whole)
	for _, s := range []state{zero, whole} {
		g.on(s, ".", point)
		g.on(s, "eE", e)
	}
	g.on(point, digits, fraction)
	g.on(fraction, digits, fraction)
	g.on(fraction, "eE", e)
	for _, s := range []state{e, g.on(e, "+-", sign), exponent} {
		g.on(s, digits, exponent)
	}
}

func (g *grammar) text(from, to state) {
	inside := g.on(from, `"`, g.newState())
	g.onRange(inside, ' ', 0x7f, inside)
	g.on(inside, `"`, to)

	escape := g.on(inside, `\`, g.newState())
	g.on(escape, `"\/bfnrt`, inside)
	s := g.on(escape, "u", g.newState())
	for range 3 {
		s = g.on(s, hexDigits, g.newState())
	}
	g.on(s, hexDigits, inside)

	// UTF-8, as in section 4 of RFC 3629. From toGo[n], n bytes complete a character.
	toGo := [4]state{inside}
	for n := 1; n < len(toGo); n++ {
		toGo[n] = g.newState()
		g.onRange(toGo[n], 0x80, 0xbf, toGo[n-1])
	}
	g.onRange(inside, 0xc2, 0xdf, toGo[1])
	g.onRange(inside, 0xe1, 0xef, toGo[2])
	g.onRange(inside, 0xf1, 0xf3, toGo[3])
	g.onRange(g.on(inside, "\xe0", g.newState()), 0xa0, 0xbf, toGo[1])
	g.onRange(g.on(inside, "\xed", g.newState()), 0x80, 0x9f, toGo[1])
	g.onRange(g.on(inside, "\xf0", g.newState()), 0x90, 0xbf, toGo[2])
	g.onRange(g.on(inside, "\xf4", g.newState()), 0x80, 0x8f, toGo[2])
}
