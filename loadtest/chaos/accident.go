package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

const stateStream = "KV_" + wire.StateBucket

var allStreams = []string{wire.RawStream, stateStream, wire.EventStream, wire.DeadLetterStream}

// loss is what an accident does to JetStream's assets.
type loss struct {
	streams []string
	// restored means that older copies take their places.
	restored bool
}

var losses = map[Fault]loss{
	DeleteRaw:          {[]string{wire.RawStream}, false},
	RestoreRaw:         {[]string{wire.RawStream}, true},
	DeleteState:        {[]string{stateStream}, false},
	RestoreState:       {[]string{stateStream}, true},
	DeleteEvents:       {[]string{wire.EventStream}, false},
	RestoreEvents:      {[]string{wire.EventStream}, true},
	DeleteDeadLetters:  {[]string{wire.DeadLetterStream}, false},
	RestoreDeadLetters: {[]string{wire.DeadLetterStream}, true},
	DeleteAll:          {allStreams, false},
	RestoreAll:         {allStreams, true},
}

func (l loss) strikesRaw() bool { return slices.Contains(l.streams, wire.RawStream) }

// accident is a loss, and the manual's way out of it. It overlaps no other fault, and the
// run knows which messages it destroys, so the checker need excuse nothing. Partitions that
// are open stay so throughout.
type accident struct {
	*storm
	loss
	incident
	backups []testbed.Backup
	// extractor sends the incident's jobs, while the others are held back.
	extractor *extractor
}

func (s *storm) suffer(ctx context.Context, in incident) error {
	defer close(s.accidentOver)
	a := &accident{storm: s, loss: losses[in.fault], incident: in}
	if err := a.backUp(ctx); err != nil {
		return fmt.Errorf("backing up: %w", err)
	}
	if err := s.clock.await(ctx, s.clock.now()+in.lasts); err != nil {
		return err
	}
	resume := s.clock.pause()
	s.faults.Lock()
	defer s.faults.Unlock()
	defer s.outages.begin()()
	a.extractor = &extractor{js: s.observer, clock: s.clock, ledger: s.ledger, traffic: new(sync.RWMutex)}

	// The first half of the jobs are sent before the loss, and the others after it.
	before, after := in.jobs[:len(in.jobs)/2], in.jobs[len(in.jobs)/2:]
	var witnesses []*life
	var err error
	if a.strikesRaw() && a.restored {
		if witnesses, err = s.fleet.disown(ctx); err != nil {
			return err
		}
		defer killAll(witnesses)
	}
	if err := a.strike(ctx, before, after); err != nil {
		return err
	}
	resume()
	s.log.Info("the accident has happened")

	// Extractors go on for a while before anyone notices.
	sleep(ctx, 500*time.Millisecond)
	defer s.clock.pause()()
	if witnesses != nil {
		if err := a.recover(ctx, witnesses); err != nil {
			return err
		}
	}
	return a.repair(ctx, before)
}

func (a *accident) backUp(ctx context.Context) error {
	if !a.restored {
		return nil
	}
	return testbed.Poll(ctx, func() error {
		a.backups = nil
		for _, stream := range a.streams {
			b, err := testbed.TakeBackup(ctx, a.observer.Conn(), stream)
			if err != nil {
				return err
			}
			if stream == wire.RawStream && b.Extent().Bytes > rawSize/2 {
				return errors.New("such a backup would leave no room for more messages")
			}
			a.backups = append(a.backups, b)
		}
		return nil
	})
}

// strike causes the loss. If that is of RAW, the second half of each of the earlier jobs is
// lost with it, while the first has been staged.
func (a *accident) strike(ctx context.Context, before, after []job) error {
	a.traffic.Lock()
	defer a.traffic.Unlock()
	if err := a.sendHalves(ctx, before, 0); err != nil {
		return err
	}
	// Nothing is in RAW_STATE alone, so it is lost in the midst of the work.
	if !slices.Equal(a.streams, []string{stateStream}) {
		if err := testbed.Poll(ctx, func() error { return errors.Join(a.handledAll(ctx), a.feed.CatchUp(ctx)) }); err != nil {
			return err
		}
	}
	reconnect := func() {}
	if a.strikesRaw() {
		reconnect = a.fleet.cutOff()
	}
	if err := a.sendHalves(ctx, before, 1); err != nil {
		return err
	}
	reached, err := a.rawState(ctx)
	if err != nil {
		return err
	}
	if err := testbed.Poll(ctx, func() error { return a.replaceStreams(ctx) }); err != nil {
		return err
	}
	a.feed.Rewind()

	if !a.restored {
		reconnect() // Workers create the streams again.
	} else {
		defer reconnect()
		// On a cluster, a worker doubts for half a minute that a stream is really too short.
		if a.strikesRaw() && (a.opts.Brokers > 1 || a.seed%2 == 0) {
			if err := a.catchUp(ctx, after[0], reached.LastSeq); err != nil {
				return err
			}
		}
	}
	for _, j := range after {
		// The broken row calls for RAW_DLQ, as the end does for RAW_EVENTS.
		d := &delivery{extractor: a.extractor, fetch: j.firstFetch()}
		if _, err := d.send(ctx, part{to: 1, broken: true}); err != nil {
			return err
		}
		if err := a.extractor.deliver(ctx, d.fetch); err != nil {
			return err
		}
	}
	return nil
}

// sendHalves sends the first half of each job's rows, or the second and the end.
func (a *accident) sendHalves(ctx context.Context, jobs []job, half int) error {
	for _, j := range jobs {
		d := &delivery{extractor: a.extractor, fetch: j.firstFetch()}
		if err := d.sendBurst(ctx, j.halves()[half]); err != nil {
			return err
		}
	}
	return nil
}

func (a *accident) replaceStreams(ctx context.Context) error {
	for _, stream := range a.streams {
		if err := a.observer.DeleteStream(ctx, stream); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	for _, b := range a.backups {
		if err := b.Restore(ctx, a.observer.Conn()); err != nil {
			a.log.Info("restoring failed", "error", err)
			return err
		}
	}
	return nil
}

// catchUp repeats a row until a restored RAW has used every sequence again, so that its
// length does not give it away.
func (a *accident) catchUp(ctx context.Context, j job, reached uint64) error {
	state, err := a.rawState(ctx)
	if err != nil {
		return err
	}
	senders, ctx := errgroup.WithContext(ctx)
	senders.SetLimit(32)
	for last := state.LastSeq; last < reached; last++ {
		senders.Go(func() error {
			d := &delivery{extractor: a.extractor, fetch: j.firstFetch()}
			_, err := d.send(ctx, part{to: 1})
			return err
		})
	}
	return senders.Wait()
}

func (s *storm) rawState(ctx context.Context) (state jetstream.StreamState, err error) {
	err = testbed.Poll(ctx, func() error {
		raw, err := observe.OpenStream(ctx, s.observer, wire.RawStream)
		if err == nil {
			state = raw.CachedInfo().State
		}
		return err
	})
	return state, err
}
