package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
)

// This file replaces RAW by a new stream. The connection's user must be allowed to edit and
// delete streams.

const (
	// closedKey, in the metadata of RAW, means that Close has closed it. Its value is what
	// deny_delete was before, since sealing turns that on.
	closedKey = "sinkworker.closed"
	// closedAtKey has the time of that, by the clock that stamps the stream's messages.
	closedAtKey   = "sinkworker.closed_at"
	closedSubject = "sinkworker.closed"
)

// Outgoing is a stream RAW that is to be replaced.
type Outgoing struct {
	Origin          uint64
	Messages, Bytes uint64
	Last            events.Mark
	// Closed means that it takes no more messages.
	Closed bool

	b    *Broker
	info *jetstream.StreamInfo
}

// Outgoing returns RAW, closed or not, or jetstream.ErrStreamNotFound.
func (b *Broker) Outgoing(ctx context.Context) (Outgoing, error) {
	info, err := b.leadersInfo(ctx, RawStream)
	if err != nil {
		return Outgoing{}, err
	}
	return Outgoing{
		Origin: info.Config.FirstSeq, Messages: info.State.Msgs, Bytes: info.State.Bytes,
		Last: events.Mark{Sequence: info.State.LastSeq, Time: info.State.LastTime}, Closed: isClosed(info.Config), b: b, info: info,
	}, nil
}

func isClosed(cfg jetstream.StreamConfig) bool { return cfg.Metadata[closedKey] != "" }

// Close has the stream refuse messages for good, and returns it as it is then. Without its
// subjects it looks absent to extractors, which try again. The seal refuses the messages
// that were on their way.
func (o Outgoing) Close(ctx context.Context) (Outgoing, error) {
	if o.Closed {
		return o, nil
	}
	raw, err := o.b.Raw(ctx)
	if err != nil {
		return Outgoing{}, err // Its successor would have the same faults.
	}
	cfg := o.info.Config
	cfg.Metadata = map[string]string{closedKey: strconv.FormatBool(cfg.DenyDelete), closedAtKey: raw.Now.Format(time.RFC3339Nano)}
	maps.Copy(cfg.Metadata, o.info.Config.Metadata)
	cfg.Subjects, cfg.Sealed = []string{closedSubject}, true
	if _, err := o.b.js.UpdateStream(OneRequest(ctx), cfg); err != nil {
		return Outgoing{}, o.b.explainEdit(RawStream, err)
	}
	return o.b.Outgoing(ctx)
}

// ClosedAt returns the broker's time when the stream was closed.
func (o Outgoing) ClosedAt() (time.Time, error) {
	at, err := time.Parse(time.RFC3339Nano, o.info.Config.Metadata[closedAtKey])
	if err != nil {
		return at, fmt.Errorf("%s of stream %s: %w", closedAtKey, RawStream, err)
	}
	return at, nil
}

// explainEdit finds the cause of a request that got no answer. The broker answers a
// forbidden one only with an error on the connection.
func (b *Broker) explainEdit(stream string, err error) error {
	if errors.Is(b.nc.LastError(), nats.ErrPermissionViolation) {
		return errMayNotEdit
	}
	return fmt.Errorf("stream %s: %w", stream, Explain(err))
}

// Read yields every message of the closed stream, in order, or ends in an error as soon as
// it is plain that the broker has left some out.
func (o Outgoing) Read(ctx context.Context) iter.Seq2[events.Message, error] {
	return func(yield func(events.Message, error) bool) {
		if o.Messages == 0 {
			return
		}
		state := o.info.State
		deleted := state.LastSeq - state.FirstSeq + 1 - state.Msgs
		var read uint64
		whole := Raw{Last: state.LastSeq, Replicated: o.info.Config.Replicas > 1}
		for msg, err := range o.b.scan(ctx, whole, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverAllPolicy}) {
			if err == nil && msg.Sequence > state.FirstSeq+read+deleted {
				break
			}
			if !yield(msg, err) || err != nil {
				return
			}
			read++
		}
		if read != o.Messages {
			yield(events.Message{}, fmt.Errorf("stream %s holds %d messages, and the broker gave %d in order; see its log", RawStream, o.Messages, read))
		}
	}
}

// Successor returns the settings that the closed stream had before, with a new origin.
func (o Outgoing) Successor(origin uint64) jetstream.StreamConfig {
	cfg := o.info.Config
	cfg.FirstSeq, cfg.Subjects = origin, []string{rawSubjects}
	cfg.Sealed, cfg.DenyPurge, cfg.DenyDelete = false, false, cfg.Metadata[closedKey] == "true"
	cfg.Metadata = maps.Clone(cfg.Metadata)
	delete(cfg.Metadata, closedKey)
	delete(cfg.Metadata, closedAtKey)
	return cfg
}

// Delete deletes the closed stream, unless it holds other messages than it did.
func (o Outgoing) Delete(ctx context.Context) error {
	now, err := o.b.Outgoing(ctx)
	if err != nil {
		return err
	}
	if !now.Closed || now.Origin != o.Origin || now.Messages != o.Messages || now.Last.Sequence != o.Last.Sequence {
		return fmt.Errorf("stream %s has changed since it was closed", RawStream)
	}
	if err := o.b.js.DeleteStream(OneRequest(ctx), RawStream); err != nil {
		return o.b.explainEdit(RawStream, err)
	}
	return nil
}

// CreateSuccessor creates RAW with the settings that Successor gave. If a worker comes first,
// its stream is kept. Either way it returns the stream's state.
func (b *Broker) CreateSuccessor(ctx context.Context, cfg jetstream.StreamConfig) (Raw, error) {
	if err := b.create(ctx, asset{StreamConfig: cfg, least: cfg.MaxBytes, chosen: true}); err != nil {
		return Raw{}, err
	}
	return b.Raw(ctx)
}

// Now returns the broker's time, whatever has become of RAW.
func (b *Broker) Now(ctx context.Context) (time.Time, error) {
	info, err := b.streamInfo(ctx, stateStream)
	if err != nil {
		return time.Time{}, err
	}
	return info.TimeStamp, nil
}
