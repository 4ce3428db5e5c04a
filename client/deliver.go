package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// deliver runs a handler and answers the broker. If the answer is lost, the event
// comes again. Its error ends the subscription.
func (l *loader) deliver(ctx context.Context, msg jetstream.Msg) error {
	meta, err := msg.Metadata()
	if err != nil {
		return nil //nolint:nilerr // It is no delivery.
	}
	event, err := events.ParseEvent(msg.Data())
	call := l.handlerOf(event)
	if call == nil {
		l.setAside(ctx, msg, meta, event, cmp.Or(err, errors.New("it is no event that this loader handles")))
		return nil
	}
	ctx, span := l.tracer.Start(events.ExtractTrace(ctx, msg.Headers()), "process "+string(event.Type()),
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(event.SpanAttributes(events.Process)...))
	defer span.End()
	deliveries := int(meta.NumDelivered)

	stop := keepAlive(ctx, msg, l.consumer.CachedInfo().Config.AckWait/3)
	err = l.load(context.WithValue(ctx, deliveriesKey{}, deliveries), event, call)
	stop()
	switch {
	case err == nil:
		acknowledge(ctx, msg)
	case ctx.Err() != nil, sink.IsAbsent(err):
		_ = msg.Nak() // Another replica may have it at once.
		_ = l.nc.FlushTimeout(time.Second)
		return err
	case isPermanent(err), l.sub.MaxTries > 0 && deliveries >= l.sub.MaxTries:
		events.FailSpan(span, err)
		l.setAside(ctx, msg, meta, event, err)
	default:
		delay := l.delayAfter(deliveries)
		events.FailSpan(span, err)
		l.log.WarnContext(ctx, "loading failed", "partition", event.Partition(), "retry_in", delay, "error", err)
		_ = msg.NakWithDelay(delay)
	}
	return nil
}

// handlerOf returns the call of the event's handler, or nil if it has none.
func (l *loader) handlerOf(event events.Event) func(context.Context) error {
	switch {
	case event.Finalized != nil && l.handle != nil:
		return func(ctx context.Context) error { return l.handle(ctx, *event.Finalized) }
	case event.Deleted != nil && l.sub.OnDeleted != nil:
		return func(ctx context.Context) error { return l.sub.OnDeleted(ctx, *event.Deleted) }
	case event.Run != nil && event.Run.Ended() && event.Run.Complete() && l.sub.OnCompleted != nil:
		return func(ctx context.Context) error { return l.sub.OnCompleted(ctx, *event.Run) }
	default:
		return nil
	}
}

func acknowledge(ctx context.Context, msg jetstream.Msg) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	_ = msg.DoubleAck(ctx)
}

// setAside lets go of an event only once its entry is stored.
func (l *loader) setAside(ctx context.Context, msg jetstream.Msg, meta *jetstream.MsgMetadata, event events.Event, cause error) {
	log := l.log.With("subject", msg.Subject(), "deliveries", meta.NumDelivered, "error", cause)
	if event.Finalized != nil || event.Deleted != nil {
		log = log.With("partition", event.Partition())
	}
	if err := loaders.StoreSetAside(context.WithoutCancel(ctx), l.broker, meta, event, cause); err != nil {
		log.ErrorContext(ctx, "loading failed, and the event cannot be set aside, so it will come again", "refusal", err)
		_ = msg.NakWithDelay(l.delayAfter(int(meta.NumDelivered)))
		return
	}
	log.ErrorContext(ctx, "loading failed, and the event is set aside")
	acknowledge(ctx, msg)
}

// load returns nil if the event is handled, or if its partition was deleted before or meanwhile.
func (l *loader) load(ctx context.Context, event events.Event, call func(context.Context) error) error {
	moot := func() bool { return event.Finalized != nil && l.passOver(ctx, event.Finalized.ID) }
	if moot() {
		return nil
	}
	if l.sub.MaxTries > 0 && Deliveries(ctx) > l.sub.MaxTries {
		// The event may be what makes the program crash.
		return fmt.Errorf("its %d tries are used up, and the last ended without an answer", l.sub.MaxTries)
	}
	for failures := 1; ; failures++ {
		err := call(ctx)
		if err == nil || moot() {
			return nil
		}
		if !sink.IsAbsent(err) || l.sub.UntilIdle {
			return err
		}
		// Every event would fail so. This one is kept, which uses up no try.
		delay := l.delayAfter(failures)
		l.log.WarnContext(ctx, "waiting for the store", "retry_in", delay, "error", err)
		if err := sched.Sleep(ctx, sched.System{}, delay); err != nil {
			return err
		}
	}
}

// passOver reports whether a partition is known to be deleted. In doubt it is loaded, and
// if that fails the question is asked again.
func (l *loader) passOver(ctx context.Context, id ID) bool {
	if l.blind {
		return false
	}
	deleted, err := loaders.WasDeleted(ctx, l.broker, id)
	// The broker does not answer a request that it forbids, so each would take its time.
	if last := l.nc.LastError(); err != nil && errors.Is(last, nats.ErrPermissionViolation) {
		l.blind = strings.Contains(last.Error(), "STREAM.MSG.GET")
	}
	if deleted {
		l.log.InfoContext(ctx, "passing over a deleted partition", "partition", id)
	}
	return deleted
}

func (l *loader) delayAfter(failures int) time.Duration {
	const longest = 5 * time.Minute
	delay := cmp.Or(l.sub.RetryDelay, time.Second)
	for ; failures > 1 && delay < longest; failures-- {
		delay = min(2*delay, longest)
	}
	return delay
}

// keepAlive tells the broker at each interval that msg is still being handled. It goes
// on after ctx ends, since a handler may too.
func keepAlive(ctx context.Context, msg jetstream.Msg, interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for sched.Sleep(ctx, sched.System{}, interval) == nil {
			_ = msg.InProgress() // The next may get through.
		}
	})
	return func() {
		cancel()
		ticker.Wait()
	}
}
