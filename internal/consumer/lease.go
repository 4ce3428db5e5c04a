package consumer

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
)

var errLeaseLost = errors.New("another worker has the shard")

// lease is one acquisition of a shard. Its key changes only by compare-and-swap,
// so each renewal that succeeds proves that no one else has had the shard since it
// was acquired, and so that nothing after its checkpoint has been trimmed.
type lease struct {
	broker *broker.Broker
	shard  int
	// state is the key as last written or read. Only keep, and then release, use it.
	state  broker.ShardState
	wanted signal

	mu sync.Mutex
	// Renewals count from 1.
	begun, succeeded uint64
	committed        uint64
	// renewed is closed, and replaced, at each success.
	renewed chan struct{}
}

// acquire takes the shard if it is free, or if its key is still at the revision
// that the caller has seen stand still. Otherwise it returns nil.
func acquire(ctx context.Context, b *broker.Broker, shard int, worker string, expired uint64) (*lease, error) {
	state, err := b.Shard(ctx, shard)
	if err != nil || state.Owner != "" && state.Revision != expired {
		return nil, err
	}
	token := rand.Text()
	state.Owner, state.Worker = token, worker
	// Once begun this is seen through, lest the shard be left to an owner that is gone.
	ctx = context.WithoutCancel(ctx)
	if state.Revision, err = b.SwapShard(ctx, shard, state); err != nil {
		if state, err = b.Shard(ctx, shard); err != nil || state.Owner != token {
			return nil, err
		}
	}
	return &lease{broker: b, shard: shard, state: state, committed: state.Checkpoint, wanted: newSignal(), renewed: make(chan struct{})}, nil
}

// keep renews the lease, committing the checkpoint, at least once each interval
// and whenever a renewal is wanted. It returns when the lease is lost or ctx ends.
func (l *lease) keep(ctx context.Context, d *dependency, interval time.Duration, checkpoint func() uint64) error {
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		// Jitter keeps a worker's renewals from queueing behind each other.
		timer.Reset(interval - mathrand.N(interval/4+1))
		select {
		case <-timer.C:
		case <-l.wanted:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := d.retry(ctx, func() error { return l.renew(ctx, checkpoint()) }); err != nil {
			return err
		}
	}
}

func (l *lease) renew(ctx context.Context, checkpoint uint64) error {
	l.mu.Lock()
	l.begun++
	renewal := l.begun
	l.mu.Unlock()

	next := l.state
	next.Checkpoint = checkpoint
	if err := l.swap(ctx, next); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.succeeded, l.committed = renewal, checkpoint
	close(l.renewed)
	l.renewed = make(chan struct{})
	return nil
}

// release commits the checkpoint and frees the shard. Call it after keep returns.
func (l *lease) release(ctx context.Context, checkpoint uint64) error {
	return l.swap(ctx, broker.ShardState{Stamp: l.state.Stamp, Checkpoint: checkpoint})
}

// swap writes the key. After a failure it reads the key again and stays ready for
// another try while the token is its own, so an election does not cost the shard.
func (l *lease) swap(ctx context.Context, next broker.ShardState) error {
	var err error
	if next.Revision, err = l.broker.SwapShard(ctx, l.shard, next); err == nil {
		l.state = next
		return nil
	}
	current, readErr := l.broker.Shard(ctx, l.shard)
	if readErr != nil {
		return errors.Join(err, readErr)
	}
	if current.Owner != l.state.Owner {
		return errLeaseLost
	}
	l.state = current
	return err
}

func (l *lease) ticket() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.begun + 1
}

func (l *lease) confirm(ctx context.Context, ticket uint64) error {
	for {
		l.mu.Lock()
		begun, succeeded, renewed := l.begun, l.succeeded, l.renewed
		l.mu.Unlock()
		if succeeded >= ticket {
			return nil
		}
		if begun < ticket {
			l.wanted.send()
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// checkpoint returns the last one that is known to be committed.
func (l *lease) checkpoint() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.committed
}
