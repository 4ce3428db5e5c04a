package sim

import "time"

// storm injects faults into a world until it is calmed.
type storm struct {
	world *world
	calm  bool
	// One call in callOdds has a mishap, and upsets come every interval or so.
	callOdds int
	interval time.Duration
	// upsets are those that this seed has. Leaving some out makes room for the rarer effects
	// of the others.
	upsets []upset
}

// upset is a fault that is not about one call.
type upset struct {
	name string
	do   func(w *world, victim *node)
}

var (
	kill   = upset{"a worker is killed", func(_ *world, n *node) { n.kill() }}
	freeze = upset{"a worker freezes", func(w *world, n *node) {
		n.process.freeze()
		w.kernel.after(w.kernel.between(0, 12*time.Second), n.process.thaw)
	}}
)

var upsets = []upset{
	kill, freeze,
	{"a worker is stopped", func(_ *world, n *node) { n.terminate() }},
	{"a worker loses its scratch", func(_ *world, n *node) { n.scratch.Wipe() }},
	{"a worker's clock jumps", func(w *world, n *node) { n.process.clockError += w.kernel.between(0, time.Minute) }},
	{"a worker loses the broker", func(w *world, n *node) { n.toBroker.cut = w.outageEnd() }},
	{"a worker loses the store", func(w *world, n *node) { n.toStore.cut = w.outageEnd() }},
	{"the broker's clock jumps", func(w *world, _ *node) { w.server.clockError += w.kernel.between(0, 10*time.Second) }},
	{"the broker is down", func(w *world, _ *node) {
		end := w.outageEnd()
		for _, n := range w.nodes {
			n.toBroker.cut = end
		}
	}},
	{"the store is down", func(w *world, _ *node) {
		end := w.outageEnd()
		for _, n := range w.nodes {
			n.toStore.cut = end
		}
	}},
}

func newStorm(w *world) *storm {
	s := &storm{world: w, callOdds: pick(w.roll, 30, 100, 1000), interval: pick(w.roll, 500*time.Millisecond, 2*time.Second, 5*time.Second)}
	for _, u := range upsets {
		if w.roll.OneIn(2) {
			s.upsets = append(s.upsets, u)
		}
	}
	return s
}

func (s *storm) isOn() bool { return !s.calm }

// mishap decides what happens to a call, or to the worker that is making it.
func (s *storm) mishap(n *node) mishap {
	roll := s.world.roll
	if s.calm || !roll.OneIn(s.callOdds) {
		return noMishap
	}
	if roll.OneIn(12) {
		s.inflict(pick(roll, kill, freeze), n)
		return noMishap
	}
	return pick(roll, lostRequest, lostRequest, lostReply, lostReply, lateRequest, lateRequest, lateReply)
}

// blow inflicts one upset after another.
func (s *storm) blow() {
	w := s.world
	w.kernel.after(w.kernel.between(0, 2*s.interval), func() {
		if s.calm || len(s.upsets) == 0 {
			return
		}
		if len(w.nodes) > 0 {
			s.inflict(pick(w.roll, s.upsets...), pick(w.roll, w.nodes...))
		}
		s.blow()
	})
}

func (s *storm) inflict(u upset, victim *node) {
	s.world.journal.inject(victim.name, u.name)
	u.do(s.world, victim)
}
