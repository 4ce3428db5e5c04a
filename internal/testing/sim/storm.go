package sim

import (
	"slices"
	"time"
)

// storm injects faults into a world until it is calmed.
type storm struct {
	world    *world
	operator *operator
	calm     bool
	// One call in callOdds has a mishap, and upsets come every interval or so.
	callOdds int
	interval time.Duration
	// upsets are those that this seed has. Leaving some out makes room for the rarer effects
	// of the others.
	upsets, accidents []upset
}

// upset is a fault that is not about one call.
type upset struct {
	name string
	do   func(victim *node)
}

func newStorm(w *world, o *operator) *storm {
	s := &storm{world: w, operator: o, callOdds: pick(w.roll, 30, 100, 1000), interval: pick(w.roll, 500*time.Millisecond, 2*time.Second, 5*time.Second)}
	all := slices.Concat(s.ofWorkers(), s.ofServers(), s.ofLoaders())
	if w.trouble.onDisk = w.roll.OneIn(2); w.trouble.onDisk {
		all = append(all, s.powerCut())
		w.trouble.syncOdds = pick[int64](w.roll, 0, 50, 500)
	}
	if w.roll.OneIn(3) { // After most of these the model knows less, so most seeds go without.
		s.accidents = s.ofOperators()
	}
	for _, u := range all {
		if w.roll.OneIn(2) {
			s.upsets = append(s.upsets, u)
		}
	}
	return s
}

// ofWorkers begins with the two that can also strike at any call.
func (s *storm) ofWorkers() []upset {
	k := s.world.kernel
	return []upset{
		{"a worker is killed", (*node).kill},
		{"a worker freezes", func(n *node) {
			n.process.freeze()
			k.after(k.between(0, 12*time.Second), n.process.thaw)
		}},
		{"a worker is stopped", (*node).terminate},
		{"a worker loses its scratch", func(n *node) { n.scratch.Wipe() }},
		{"a worker's spool is damaged", func(n *node) { n.scratch.Damage(n.process.Random(n.scratch.Used() + 1)) }},
		{"a worker's scratch disk is full", func(n *node) { n.scratch.SetCapacity(n.process.Random(512)) }},
		{"a worker's clock jumps", func(n *node) { n.process.clockError += k.between(0, time.Minute) }},
		{"a worker loses the broker", func(n *node) { n.toBroker.cut = s.outageEnd() }},
		{"a worker loses the store", func(n *node) { n.toStore.cut = s.outageEnd() }},
	}
}

func (s *storm) ofServers() []upset {
	w := s.world
	return []upset{
		{"the broker's clock jumps", func(*node) { w.server.clockError += w.kernel.between(0, 10*time.Second) }},
		{"the broker is down", func(*node) { s.cutAll(func(n *node) *link { return n.toBroker }) }},
		{"RAW_EVENTS is purged", func(*node) { w.server.events.held = nil }},
		{"the store is down", func(*node) { s.cutAll(func(n *node) *link { return n.toStore }) }},
		{"the store's disk is full", func(*node) { w.trouble.fullUntil = s.outageEnd() }},
		{"the store refuses a partition", func(*node) { s.operator.refuse() }},
		{"the store refuses a partition", func(*node) { s.operator.refuse() }},
		{"an extractor floods the broker", func(*node) { w.extract(w.newExtractor("c", time.Millisecond), 0, extractor.flood) }},
		{"RAW_EVENTS or RAW_DLQ is deleted", func(*node) { w.server.outputsLost = true }},
	}
}

// powerCut can also strike at any call.
func (s *storm) powerCut() upset {
	return upset{"the power is cut", func(*node) { s.world.cutPower() }}
}

func (s *storm) ofOperators() []upset {
	o := s.operator
	return []upset{
		{"a parked partition is discarded", func(*node) { o.discard() }},
		{"the broker's clock is a year ahead for a second", func(*node) { s.leapYear() }},
		{"RAW is deleted", func(*node) { o.accident(true, false, false) }},
		{"RAW is restored", func(*node) { o.accident(true, false, true) }},
		{"RAW_STATE is deleted", func(*node) { o.accident(false, true, false) }},
		{"RAW_STATE is restored", func(*node) { o.accident(false, true, true) }},
		{"the broker's disk is lost", func(*node) { o.accident(true, true, false) }},
		{"the broker's disk is restored", func(*node) { o.accident(true, true, true) }},
	}
}

func (s *storm) outageEnd() time.Time {
	return s.world.kernel.now.Add(s.world.kernel.between(0, 6*time.Second))
}

func (s *storm) cutAll(linkOf func(*node) *link) {
	end := s.outageEnd()
	for _, n := range s.world.nodes {
		linkOf(n).cut = end
	}
}

func (s *storm) leapYear() {
	const year = 365 * 24 * time.Hour
	w := s.world
	w.server.clockError += year
	w.checker.leaps++
	w.kernel.after(time.Second, func() {
		w.server.clockError -= year
		w.checker.leaps--
		w.checker.doubtAll()
	})
}

func (s *storm) isOn() bool { return !s.calm }

// mishap decides what happens to a call, or to the worker that is making it.
func (s *storm) mishap(n *node) mishap {
	roll := s.world.roll
	if s.calm || !roll.OneIn(s.callOdds) {
		return noMishap
	}
	if s.world.trouble.onDisk && roll.OneIn(60) {
		s.inflict(s.powerCut(), n)
		return noMishap
	}
	if roll.OneIn(12) {
		s.inflict(pick(roll, s.ofWorkers()[:2]...), n)
		return noMishap
	}
	return pick(roll, lostRequest, lostRequest, lostReply, lostReply, lateRequest, lateRequest, lateReply)
}

// blow inflicts one upset after another, and takes a backup now and then.
func (s *storm) blow() {
	w := s.world
	w.kernel.after(w.kernel.between(0, 2*s.interval), func() {
		if s.calm || len(s.upsets) == 0 {
			return
		}
		choices := s.upsets
		if s.accidents != nil && !s.operator.busy && w.roll.OneIn(3) {
			choices = s.accidents
		}
		if len(w.nodes) > 0 {
			s.inflict(pick(w.roll, choices...), pick(w.roll, w.nodes...))
		}
		if w.roll.OneIn(3) {
			s.operator.backUp()
		}
		s.blow()
	})
}

func (s *storm) inflict(u upset, victim *node) {
	s.world.journal.inject(victim.name, u.name)
	u.do(victim)
}
