package broker

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// probeRequest asks for the deletion of a consumer that does not exist.
const probeRequest = "CONSUMER.DELETE." + RawStream + probeSuffix

// probeSuffix ends each request that is sent only to see whether it is allowed.
const probeSuffix = ".sinkworker-probe"

func refusesProbe(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), probeSuffix)
}

type rights struct {
	mu              sync.Mutex
	known, readOnly bool
}

// forbids reports whether the connection's user may not make a request, which it sends empty.
// The broker never answers one that it forbids, but it does refuse it before the next flush.
func (b *Broker) forbids(ctx context.Context, request string) (bool, error) {
	return b.forbidsSubject(ctx, b.apiSubject(request))
}

func (b *Broker) forbidsSubject(ctx context.Context, subject string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if err := b.nc.Publish(subject, nil); err != nil {
		return false, err
	}
	if err := b.nc.FlushWithContext(ctx); err != nil {
		return false, err
	}
	last := b.nc.LastError()
	return errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), strconv.Quote(subject)), nil
}

// mayOnlyLook reports whether the connection's user is kept from consumers.
func (b *Broker) mayOnlyLook(ctx context.Context) bool {
	b.rights.mu.Lock()
	defer b.rights.mu.Unlock()
	if !b.rights.known {
		forbidden, err := b.forbids(ctx, probeRequest)
		b.rights.known, b.rights.readOnly = err == nil, forbidden
	}
	return b.rights.readOnly
}
