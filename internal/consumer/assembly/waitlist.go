package assembly

import (
	"container/heap"

	"github.com/sinkworker/sinkworker/internal/events"
)

// maxWaiting is how many rows messages of one partition may wait behind gaps.
const maxWaiting = 100_000

// waiter is a message that waits behind a gap.
type waiter struct {
	Input
	index int // in byOffset, for rows
	gone  bool
}

// waitlist holds a partition's waiting rows and its one waiting end.
type waitlist struct {
	// bySequence is in stream order. A removed waiter stays in it, marked as gone,
	// until it reaches the front.
	bySequence []*waiter
	byOffset   offsetHeap
	end        *waiter
}

// add takes messages in stream order.
func (l *waitlist) add(m Input) {
	w := &waiter{Input: m}
	l.bySequence = append(l.bySequence, w)
	if m.Kind == events.End {
		l.end = w
	} else {
		heap.Push(&l.byOffset, w)
	}
}

func (l *waitlist) remove(w *waiter) {
	w.gone = true
	if w == l.end {
		l.end = nil
	} else {
		heap.Remove(&l.byOffset, w.index)
	}
	for len(l.bySequence) > 0 && l.bySequence[0].gone {
		l.bySequence = l.bySequence[1:]
	}
	if len(l.bySequence) == 0 {
		*l = waitlist{}
	}
}

// oldest returns the first waiter in the stream, or nil.
func (l *waitlist) oldest() *waiter {
	if len(l.bySequence) == 0 {
		return nil
	}
	return l.bySequence[0]
}

// lowest returns the waiting rows with the lowest offset, or nil.
func (l *waitlist) lowest() *waiter {
	if len(l.byOffset) == 0 {
		return nil
	}
	return l.byOffset[0]
}

// sequences returns those of all waiters, in order.
func (l *waitlist) sequences() []uint64 {
	var sequences []uint64
	for _, w := range l.bySequence {
		if !w.gone {
			sequences = append(sequences, w.Sequence)
		}
	}
	return sequences
}

// offsetHeap implements heap.Interface. Ties go by sequence, so that the order
// does not depend on how the heap was built.
type offsetHeap []*waiter

func (h offsetHeap) Len() int { return len(h) }

func (h offsetHeap) Less(i, j int) bool {
	if h[i].Offset != h[j].Offset {
		return h[i].Offset < h[j].Offset
	}
	return h[i].Sequence < h[j].Sequence
}

func (h offsetHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *offsetHeap) Push(x any) {
	w := x.(*waiter)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *offsetHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
