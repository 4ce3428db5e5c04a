package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer/lease"
	"github.com/sinkworker/sinkworker/internal/rawstate"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// balancer keeps this worker's heartbeat going, and its share of the shards even.
type balancer struct {
	env      *environment
	engine   *engine
	evidence *evidence
	shards   int

	self   rawstate.Worker
	roster *lease.Roster
	// observed is when the roster last got a listing.
	observed time.Time
	// owners runs a goroutine for each shard.
	owners *sched.Group
	// logged is the number of shards last logged.
	logged int
}

func newBalancer(env *environment, e *engine, ev *evidence, self rawstate.Worker) *balancer {
	return &balancer{env: env, engine: e, evidence: ev, shards: ev.stream.shards, self: self, roster: lease.NewRoster(self.ID, env.config.LeaseTimeout), logged: -1}
}

// run balances until ctx ends, then hands over every shard and waits for that.
func (b *balancer) run(ctx context.Context) error {
	b.owners, ctx = sched.NewGroup(ctx, b.env.scheduler)
	b.owners.Go(func() error {
		defer b.leave(ctx)
		return sched.Every(ctx, b.env.scheduler, min(b.env.config.LeaseTimeout/8, 400*time.Millisecond), func() error {
			return b.env.brokerCalls.Retry(ctx, func() error { return b.balance(ctx) })
		})
	})
	return b.owners.Wait()
}

func (b *balancer) leave(ctx context.Context) {
	ctx, cancel := sched.WithTimeout(context.WithoutCancel(ctx), b.env.scheduler, handoverTimeout)
	defer cancel()
	b.self.Leaving = true
	if _, err := b.env.broker.PutWorker(ctx, b.self); err != nil {
		b.env.log.Warn("could not tell the other workers that this one is leaving", "error", err)
	}
}

func (b *balancer) balance(ctx context.Context) error {
	if err := b.observe(ctx); err != nil {
		return err
	}
	b.env.settled.Store(b.roster.LowestCheckpoint(b.shards))
	b.env.mayPark.Store(b.roster.AllPark())
	quota, err := b.roster.Quota(b.shards)
	if err != nil {
		return err
	}
	owned, staying := b.engine.owned()
	for _, sh := range staying[min(quota, len(staying)):] {
		sh.leave.Send()
	}
	if len(staying) < quota {
		if err := b.acquire(ctx, owned, quota-len(staying)); err != nil {
			return err
		}
	}
	b.env.joined.Store(true)

	_, staying = b.engine.owned()
	if len(staying) != b.logged {
		b.logged = len(staying)
		b.env.log.Info("shards", "owned", len(staying), "share", quota, "of", b.shards, "workers", b.roster.Workers())
	}
	if b.engine.doesChores() {
		for _, gone := range b.roster.Gone() {
			err = errors.Join(err, b.env.broker.ForgetWorker(ctx, gone))
		}
	}
	return err
}

// observe writes the heartbeat, and gives the roster a listing that includes it.
func (b *balancer) observe(ctx context.Context) error {
	backlog := b.env.backlog.latest()
	b.self.Open, b.self.Backlog, b.self.BacklogAge = backlog.open, backlog.messages, backlog.age
	revision, err := b.env.broker.PutWorker(ctx, b.self)
	if err != nil {
		return err
	}
	if b.self.Joined == 0 {
		b.self.Joined = revision
	}
	listing, err := b.listSince(ctx, revision)
	if err != nil {
		return err
	}
	if b.observed.IsZero() {
		b.warnOfAnotherStore(listing)
	}
	now := b.env.scheduler.Now()
	b.roster.Observe(listing, now.Sub(b.observed))
	b.observed = now
	return nil
}

// listSince lists the state until a replica answers that has this worker's heartbeat at the
// given revision.
func (b *balancer) listSince(ctx context.Context, revision uint64) (listing rawstate.Listing, err error) {
	policy := retry.Policy{First: 12 * time.Millisecond, Longest: 12 * time.Millisecond, Tries: 20, Scheduler: b.env.scheduler}
	behind := policy.Do(ctx, func() error {
		listing, err = b.env.broker.State(ctx)
		if err == nil && listing.Workers[b.self.ID].Revision < revision {
			return errors.New("the replicas of " + broker.StateBucket + " are behind its leader")
		}
		return nil
	})
	return listing, errors.Join(err, behind)
}

// warnOfAnotherStore looks at the worker that wrote last before this one. A new store is
// allowed, but it may be a forgotten variable.
func (b *balancer) warnOfAnotherStore(listing rawstate.Listing) {
	var last rawstate.Worker
	for _, w := range listing.Workers {
		if w.ID != b.self.ID && w.Revision > last.Revision {
			last = w
		}
	}
	if last.ID != "" && last.StoreID != b.self.StoreID {
		b.env.log.Warn("the last worker had another store; partitions that it staged there will lack those rows here",
			"last_store", last.StoreURI, "store", b.self.StoreURI)
	}
}

// acquire takes up to n free shards, all at once, and starts an owner for each.
func (b *balancer) acquire(ctx context.Context, owned []int, n int) error {
	claims, _ := sched.NewGroup(ctx, b.env.scheduler)
	for _, number := range b.shuffledShards() {
		expired, free := b.roster.Free(number)
		if !free || n == 0 || slices.Contains(owned, number) {
			continue
		}
		n--
		claim := lease.Claim{Shard: number, Worker: b.self.ID, Token: randomID(b.env.scheduler, 26), Expired: expired, Timeout: b.env.config.LeaseTimeout}
		claims.Go(func() error {
			l, err := lease.Acquire(ctx, b.env.broker, b.env.scheduler, claim)
			if l != nil {
				o := owner{b.env, b.engine, b.evidence, b.engine.add(l, fence{l, b.evidence})}
				b.owners.Go(func() error { return o.run(ctx) })
			}
			return err
		})
	}
	err := claims.Wait()
	if now, _ := b.engine.owned(); !slices.Equal(now, owned) {
		b.engine.restart.Send()
	}
	return err
}

// shuffledShards keeps workers that start together from all reaching for the same ones.
func (b *balancer) shuffledShards() []int {
	numbers := make([]int, b.shards)
	for i := range numbers {
		j := b.env.scheduler.Random(int64(i + 1))
		numbers[i] = numbers[j]
		numbers[j] = i
	}
	return numbers
}
