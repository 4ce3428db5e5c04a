package consumer

import "time"

// summary is the table at a glance.
type summary struct {
	shards, open int
	// queued is the number of messages in inboxes, and oldest the broker's time of
	// the first that is not yet handled.
	queued  uint64
	oldest  time.Time
	handled uint64
	// following tells whether position and clock mean anything.
	following bool
	position  uint64
	clock     time.Time
}

func (t *table) summarize() summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.summarizeLocked()
}

func (t *table) summarizeLocked() summary {
	s := summary{shards: len(t.shards), handled: t.handled, position: t.position, clock: t.clock}
	for _, sh := range t.shards {
		s.following = s.following || sh.following
		for _, e := range sh.partitions {
			if e.unfinished || e.busy {
				s.open++
			}
			if e.oldest.IsZero() {
				continue
			}
			if s.queued += uint64(max(len(e.inbox), 1)); s.oldest.IsZero() || e.oldest.Before(s.oldest) {
				s.oldest = e.oldest
			}
		}
	}
	return s
}
