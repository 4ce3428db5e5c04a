package consumer

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/broker"
)

var errCannotJoin = errors.New("cannot join the running workers")

// fleet keeps this worker's heartbeat going, and its share of the shards even.
type fleet struct {
	*session
	self     broker.WorkerState
	roster   *roster
	observed time.Time
	// owners runs a goroutine for each shard.
	owners *errgroup.Group
	// announced is the number of shards last logged.
	announced int
}

// share balances until ctx ends, then hands over every shard and waits for that.
func (s *session) share(ctx context.Context) error {
	owners, ctx := errgroup.WithContext(ctx)
	f := &fleet{session: s, self: s.identity, roster: newRoster(s.identity.ID, s.LeaseTimeout), owners: owners, announced: -1}
	owners.Go(func() error {
		defer f.leave(ctx)
		return every(ctx, min(s.LeaseTimeout/8, 400*time.Millisecond), func() error {
			return s.brokerCalls.retry(ctx, func() error { return f.balance(ctx) })
		})
	})
	return owners.Wait()
}

func (f *fleet) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handoverTimeout)
	defer cancel()
	f.self.Leaving = true
	if _, err := f.broker.PutWorker(ctx, f.self); err != nil {
		f.log.Warn("could not tell the other workers that this one is leaving", "error", err)
	}
}

func (f *fleet) balance(ctx context.Context) error {
	if err := f.observe(ctx); err != nil {
		return err
	}
	f.checkpoints.Store(new(f.roster.checkpoints(f.shards)))
	quota, err := f.roster.quota(f.shards)
	if err != nil {
		return err
	}
	owned, staying := f.table.owned()
	for _, sh := range staying[min(quota, len(staying)):] {
		sh.leave.send()
	}
	if len(staying) < quota {
		if err := f.take(ctx, owned, quota-len(staying)); err != nil {
			return err
		}
	}
	f.joined.Store(true)
	if _, staying = f.table.owned(); len(staying) != f.announced {
		f.announced = len(staying)
		f.log.Info("shards", "owned", len(staying), "share", quota, "of", f.shards, "workers", len(f.roster.live()))
	}
	if f.table.reading().hasChores() {
		for _, gone := range f.roster.gone() {
			err = errors.Join(err, f.broker.ForgetWorker(ctx, gone))
		}
	}
	return err
}

// observe writes the heartbeat and lists the state, from a replica that has it.
func (f *fleet) observe(ctx context.Context) error {
	b := f.backlog.latest()
	f.self.Open, f.self.Backlog, f.self.BacklogAge = b.open, b.messages, b.age
	revision, err := f.broker.PutWorker(ctx, f.self)
	if err != nil {
		return err
	}
	if f.self.Joined == 0 {
		f.self.Joined = revision
	}
	for range 20 {
		listing, err := f.broker.State(ctx)
		if err != nil {
			return err
		}
		if listing.Workers[f.self.ID].Revision >= revision {
			if f.observed.IsZero() {
				f.warnOfAnotherStore(listing)
			}
			f.roster.observe(listing, time.Since(f.observed))
			f.observed = time.Now()
			return nil
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return errors.New("the replicas of " + broker.StateBucket + " are behind its leader")
}

// warnOfAnotherStore looks at the worker that wrote last before this one. A new store is
// allowed, but it may be a forgotten variable.
func (f *fleet) warnOfAnotherStore(listing broker.State) {
	var last broker.WorkerState
	for _, w := range listing.Workers {
		if w.ID != f.self.ID && w.Revision > last.Revision {
			last = w
		}
	}
	if last.ID != "" && last.StoreID != f.self.StoreID {
		f.log.Warn("the last worker had another store; partitions that it staged there will lack those rows here",
			"last_store", last.StoreURI, "store", f.self.StoreURI)
	}
}

// take acquires up to n free shards. The random order keeps workers that start
// together from all reaching for the same ones.
func (f *fleet) take(ctx context.Context, owned []int, n int) error {
	var g errgroup.Group
	for _, number := range rand.Perm(f.shards) {
		expired, free := f.roster.free(number)
		if !free || n == 0 || slices.Contains(owned, number) {
			continue
		}
		n--
		g.Go(func() error {
			l, err := acquire(ctx, f.broker, number, f.self.ID, expired)
			if l != nil {
				sh := f.table.add(l)
				f.owners.Go(func() error { return f.own(ctx, sh) })
			}
			return err
		})
	}
	err := g.Wait()
	if now, _ := f.table.owned(); !slices.Equal(now, owned) {
		f.table.changed.send()
	}
	return err
}
