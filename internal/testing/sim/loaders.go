package sim

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// durable is a consumer of RAW_EVENTS. Like the broker's, it passes over whatever is gone, in hand or not.
type durable struct {
	config  jetstream.ConsumerConfig
	created time.Time
	// last is the last sequence that it has delivered, and inHand those that are not settled, in order.
	last, deliveries, settled uint64
	inHand                    []uint64
	waiting                   bool
}

// backlog returns the events that are in hand, and those that are yet to be delivered.
func (d *durable) backlog(s *eventStream) (inHand, fresh []events.Stored) {
	for _, event := range s.held {
		switch {
		case slices.Contains(d.inHand, event.Sequence):
			inHand = append(inHand, event)
		case event.Sequence > d.last && slices.ContainsFunc(d.config.FilterSubjects, func(f string) bool { return events.FilterMatches(f, event.Subject) }):
			fresh = append(fresh, event)
		}
	}
	return inHand, fresh
}

func (d *durable) describe(s *server) loaders.Consumer {
	inHand, fresh := d.backlog(&s.events)
	info := &jetstream.ConsumerInfo{
		Name: d.config.Durable, Config: d.config, Created: d.created, TimeStamp: s.kernel.now, NumPending: uint64(len(fresh)), NumAckPending: len(inHand),
		Delivered: jetstream.SequenceInfo{Consumer: d.deliveries, Stream: d.last}, AckFloor: jetstream.SequenceInfo{Consumer: d.settled, Stream: d.last},
	}
	if len(inHand) > 0 {
		info.AckFloor.Stream = inHand[0].Sequence - 1
	}
	if d.waiting {
		info.NumWaiting = 1
	}
	return loaders.Consumer{ConsumerInfo: info}
}

func (s *server) subscribe(cfg jetstream.ConsumerConfig) *durable {
	if s.consumers[cfg.Durable] == nil {
		s.consumers[cfg.Durable] = &durable{config: cfg, created: s.kernel.now}
	}
	return s.consumers[cfg.Durable]
}

// keepersBroker is a worker's loaders.Broker.
type keepersBroker struct{ *connection }

// eventsCapacity is so small that a history takes several rounds.
const eventsCapacity = 256

func (c keepersBroker) EventStream(ctx context.Context) (events.Stream, error) {
	state, err := c.connection.EventStream(ctx)
	state.Messages, state.MaxMessages = state.Last+1-max(state.First, 1), eventsCapacity
	return state, err
}

func (c keepersBroker) Events(ctx context.Context, filter string, first, last uint64) iter.Seq2[events.Stored, error] {
	return func(yield func(events.Stored, error) bool) {
		for event, err := range c.AllEvents(ctx, first, last) {
			if (err != nil || events.FilterMatches(filter, event.Subject)) && !yield(event, err) {
				return
			}
		}
	}
}

func (c keepersBroker) LastEvent(ctx context.Context, subject string) (last uint64, _ error) {
	for event, err := range c.Events(ctx, subject, 1, 1<<62) {
		if err != nil {
			return 0, err
		}
		last = event.Sequence
	}
	return last, nil
}

func (c keepersBroker) Resend(ctx context.Context, loader string, all []events.Event) error {
	stream := c.server.events.restores
	return c.onOutputs(ctx, fmt.Sprint("send ", len(all), " events again to ", loader), func() {
		for _, event := range all {
			if stream != c.server.events.restores {
				return // No request outlasts a restore.
			}
			if event.Finalized != nil && !c.checker.about(event.Finalized.CustomerID).finalized {
				c.link.journal.fail("invariant 1: %s was sent to a loader, and is not finalized", event.Finalized.ID)
			}
			c.server.events.add(event, c.server.now())
			if held := c.server.events.held; loader != "" {
				held[len(held)-1].Subject = events.DirectSubject(loader)
			}
		}
	})
}

func (c keepersBroker) Consumers(ctx context.Context) ([]loaders.Consumer, error) {
	return ask(ctx, c.link, "", func() (all []loaders.Consumer, _ error) {
		for _, name := range slices.Sorted(maps.Keys(c.server.consumers)) {
			all = append(all, c.server.consumers[name].describe(c.server))
		}
		return all, nil
	})
}

func (c keepersBroker) Consumer(ctx context.Context, name string) (loaders.Consumer, error) {
	return ask(ctx, c.link, "", func() (loaders.Consumer, error) {
		if d := c.server.consumers[name]; d != nil {
			return d.describe(c.server), nil
		}
		return loaders.Consumer{}, loaders.ErrNoLoader
	})
}

func (c keepersBroker) CreateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error {
	return c.onOutputs(ctx, "create the consumer "+cfg.Durable, func() { c.server.subscribe(cfg) })
}

func (c keepersBroker) UpdateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error {
	return c.onOutputs(ctx, "edit the consumer "+cfg.Durable, func() {
		if cfg.Metadata[loaders.DirectKey] == "" {
			c.link.journal.fail("%s declares nothing, and was edited", cfg.Durable)
		}
		c.server.subscribe(cfg).config = cfg
	})
}

func (c keepersBroker) Tidy(ctx context.Context, _ []loaders.Consumer) (loaders.SetAsideStream, error) {
	return ask(ctx, c.link, "", func() (loaders.SetAsideStream, error) {
		return loaders.SetAsideStream{Created: time.Unix(1, 0), Full: c.server.setAsideFull}, nil
	})
}

func (keepersBroker) DropSetAside(context.Context, []events.Mark) error { return nil }

// loader is a program that comes and goes, fails, and sets events aside.
type loader struct {
	config jetstream.ConsumerConfig
	// done has the ordinary subjects of the events that it has acknowledged, or visibly set aside.
	done map[string]bool
}

// startLoaders starts one like the clients', one that only declares its subject, and one that declares nothing.
func (w *world) startLoaders(within time.Duration) (all []*loader) {
	filters := []string{"partition.finalized.>", "partition.deleted.>"}
	for _, cfg := range []jetstream.ConsumerConfig{
		{Durable: "client", FilterSubjects: append(filters, events.DirectSubject("client")), Metadata: map[string]string{loaders.DirectKey: "1", loaders.StoresKey: "1"}},
		{Durable: "declared", FilterSubjects: filters, Metadata: map[string]string{loaders.DirectKey: "1"}},
		{Durable: "plain", FilterSubjects: filters},
	} {
		if w.roll.OneIn(2) {
			continue
		}
		l := &loader{config: cfg, done: map[string]bool{}}
		all = append(all, l)
		w.outside.Go(func() {
			pause := w.kernel.between(0, within)
			for sched.Sleep(w.extractors, w.outside, pause) == nil {
				pause = l.step(w)
			}
		})
	}
	return all
}

// step takes an event, and returns how long the loader then pauses.
func (l *loader) step(w *world) time.Duration {
	s := w.server
	d := s.subscribe(l.config)
	inHand, fresh := d.backlog(&s.events)
	backlog := slices.Concat(fresh, inHand)
	if d.waiting = !w.stormy() || !w.roll.OneIn(10); !d.waiting {
		return w.kernel.between(0, 15*time.Second)
	}
	if len(backlog) == 0 {
		l.askIfIdle(w)
		return time.Second
	}
	stored := backlog[0]
	d.deliveries++
	if stored.Sequence > d.last {
		d.last, d.inHand = stored.Sequence, append(d.inHand, stored.Sequence)
	}
	fails, setsAside := w.stormy() && w.roll.OneIn(4), w.stormy() && w.roll.OneIn(4)
	unlisted := setsAside && s.setAsideFull
	if fails || unlisted && l.config.Metadata[loaders.StoresKey] != "" {
		return 200 * time.Millisecond
	}
	d.inHand = slices.DeleteFunc(d.inHand, func(sequence uint64) bool { return sequence == stored.Sequence })
	d.settled++
	if event, err := events.ParseEvent(stored.Body); err == nil && !unlisted {
		w.journal.note(l.config.Durable, "is done with %s", event.Subject())
		l.done[event.Subject()] = true
	}
	return 50 * time.Millisecond
}

// askIfIdle holds a keeper that says so to all that was announced before it was asked.
func (l *loader) askIfIdle(w *world) {
	if !w.stormy() || len(w.nodes) == 0 {
		return
	}
	announced := slices.DeleteFunc(slices.Clone(w.checker.partitions), func(e *expected) bool { return !e.announced || e.recorded == "" })
	if n := pick(w.roll, w.nodes...); n.keeper != nil {
		n.keeper.Ask(l.config.Durable, func(standings map[string]loaders.Standing) {
			for _, e := range announced {
				if standings[l.config.Durable].Idle && !n.toBroker.dead && !e.doomed && !l.done[events.TypeFinalized.Subject(e.id)] {
					w.journal.fail("invariant 8: %s is said to be idle, and lacks %s", l.config.Durable, e)
				}
			}
		})
	}
}

// unheard names something of the ledger's that a loader is not done with, or returns "".
func (w *world) unheard(all []*loader) string {
	for _, e := range w.checker.partitions {
		for _, l := range all {
			if subject := events.Type("partition." + e.recorded).Subject(e.id); e.recorded != "" && !l.done[subject] {
				return l.config.Durable + " has not heard " + subject
			}
		}
	}
	return ""
}

// ofLoaders is the ways in which events are lost, besides a purge and a deleted stream.
func (s *storm) ofLoaders() []upset {
	w := s.world
	var backup *eventStream
	return []upset{
		{"the oldest events expire", func(*node) {
			w.server.events.held = w.server.events.held[w.roll(0, len(w.server.events.held)):]
		}},
		{"RAW_SET_ASIDE fills up", func(*node) { w.server.setAsideFull = true }},
		{"RAW_EVENTS is backed up, or restored after its workers were killed", func(*node) {
			if backup == nil || !backup.created.Equal(w.server.events.created) {
				backup = new(w.server.events)
				backup.held = slices.Clone(backup.held)
				return
			}
			for _, n := range w.nodes {
				n.kill()
			}
			backup.restores = w.server.events.restores + 1
			w.server.events, backup = *backup, nil
			clear(w.server.consumers)
		}},
	}
}
