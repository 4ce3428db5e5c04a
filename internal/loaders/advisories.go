package loaders

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// advisory is an entry of RAW_SET_ASIDE. It says that a loader will not be given an event again.
type advisory struct {
	Time time.Time `json:"timestamp"`
	// Sequence is the event's in RAW_EVENTS.
	Sequence   uint64 `json:"stream_seq"`
	Deliveries uint64 `json:"deliveries"`
	// Reason is the loader's own text, if it gave any.
	Reason string `json:"reason"`

	loader string
	// at is its place in RAW_SET_ASIDE.
	at events.Mark
}

// SetAsideStream is the state of RAW_SET_ASIDE.
type SetAsideStream struct {
	// Created is zero if the stream is missing.
	Created time.Time `json:"stream_created_at"`
	// Full means that it may not take another entry.
	Full bool `json:"full,omitempty"`
	// Last is its last sequence. By FullAt it may have been full, whatever has been removed since.
	Last   uint64 `json:"last,omitempty"`
	FullAt uint64 `json:"full_at,omitempty"`
	// Route changes whenever an advisory may have been lost on its way there, with a server or a leader.
	Route string `json:"route,omitempty"`
	// Counts has the number of entries of each loader that has any.
	Counts map[string]uint64 `json:"-"`
}

func loaderOf(advisorySubject string) string {
	return advisorySubject[strings.LastIndexByte(advisorySubject, '.')+1:]
}

// termOf names a leader's time in office, or is empty without a cluster.
func termOf(cluster *jetstream.ClusterInfo) string {
	if cluster == nil || cluster.LeaderSince == nil {
		return ""
	}
	return fmt.Sprint(" ", cluster.Leader, " ", cluster.LeaderSince.UnixMilli())
}

func describeSetAside(ctx context.Context, b *broker.Broker) (SetAsideStream, error) {
	const entryBytes = 2 << 10
	stream, err := b.JetStream().Stream(broker.OneRequest(ctx), broker.SetAsideStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return SetAsideStream{Full: true}, nil
	}
	var info *jetstream.StreamInfo
	if err == nil {
		if info = stream.CachedInfo(); info.State.Msgs > 0 {
			info, err = stream.Info(broker.OneRequest(ctx), jetstream.WithSubjectFilter(">"))
		}
	}
	if err != nil {
		return SetAsideStream{}, fmt.Errorf("stream %s: %w", broker.SetAsideStream, broker.Explain(err))
	}
	left := func(used uint64, limit int64) uint64 {
		if limit <= 0 {
			limit = math.MaxInt64
		}
		return uint64(limit) - min(used, uint64(limit))
	}
	room := min(left(info.State.Msgs, info.Config.MaxMsgs), left(info.State.Bytes, info.Config.MaxBytes)/entryBytes)
	state := SetAsideStream{Created: info.Created.UTC(), Route: b.Conn().ConnectedServerId() + termOf(info.Cluster), Counts: map[string]uint64{}}
	state.Full, state.Last, state.FullAt = room == 0, info.State.LastSeq, info.State.LastSeq+room
	for subject, n := range info.State.Subjects {
		state.Counts[loaderOf(subject)] += n
	}
	return state, nil
}

// advisories yields those of a loader, or of all for "*", from a sequence on. It leaves out any
// that are added meanwhile.
func advisories(ctx context.Context, b *broker.Broker, loader string, first uint64) iter.Seq2[advisory, error] {
	return func(yield func(advisory, error) bool) {
		stream, filter := b.Handle(broker.SetAsideStream), broker.AdvisorySubject("*", loader)
		last, err := stream.Last(ctx, filter)
		if err != nil {
			if !errors.Is(err, broker.ErrNoMessage) && !errors.Is(err, jetstream.ErrStreamNotFound) {
				yield(advisory{}, fmt.Errorf("stream %s: %w", broker.SetAsideStream, err))
			}
			return
		}
		iterate.OneByOne(stream.Scan(ctx, filter, first, last.Sequence), func(msg events.Stored) (advisory, error) {
			found := advisory{Time: msg.Time, loader: loaderOf(msg.Subject), at: events.Mark{Sequence: msg.Sequence, Time: msg.Time}}
			_ = json.Unmarshal(msg.Body, &found) // What is no advisory is listed as unknown.
			return found, nil
		})(yield)
	}
}

// removeAdvisory does nothing if the entry is gone.
func removeAdvisory(ctx context.Context, b *broker.Broker, at events.Mark) error {
	stream := b.Handle(broker.SetAsideStream)
	switch msg, err := stream.At(ctx, at.Sequence); {
	case errors.Is(err, broker.ErrNoMessage), err == nil && !msg.Time.Equal(at.Time):
		return nil
	case err != nil:
		return err
	}
	return stream.Delete(ctx, at.Sequence)
}

func putAdvisory(ctx context.Context, b *broker.Broker, entry advisory, opts ...jetstream.PublishOpt) error {
	body, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, broker.RequestTimeout)
	defer cancel()
	if _, err := b.JetStream().Publish(ctx, broker.AdvisorySubject("MSG_TERMINATED", entry.loader), body, opts...); err != nil {
		return fmt.Errorf("stream %s: %w", broker.SetAsideStream, err)
	}
	return nil
}

// StoreSetAside returns once there is an entry for a delivery. The loader may then acknowledge it.
// The event is zero if the message is none. The entry has no ID, or the broker would drop it as the
// repeat of one that has been removed.
func StoreSetAside(ctx context.Context, b *broker.Broker, delivery *jetstream.MsgMetadata, event events.Event, cause error) error {
	const longest = 500
	text := strings.Join(strings.Fields(cause.Error()), " ")
	return putAdvisory(ctx, b, advisory{
		Time: time.Now().UTC(), Sequence: delivery.Sequence.Stream, Deliveries: delivery.NumDelivered, loader: delivery.Consumer,
		Reason: nameOf(event).before(strings.ToValidUTF8(text[:min(len(text), longest)], "")),
	})
}

// name says what an event was about. A reason starts with it, since the entry outlives the event.
type name struct {
	id partition.ID
	// completion is the subject of a run's completion.
	completion string
}

// nameOf returns a zero name for an event that cannot be made again.
func nameOf(event events.Event) name {
	switch {
	case event.Finalized != nil, event.Deleted != nil:
		return name{id: event.Partition()}
	case event.Run != nil && event.Run.Complete():
		return name{completion: event.Subject()}
	default:
		return name{}
	}
}

func (n name) before(cause string) string {
	switch {
	case n.completion != "":
		return n.completion + ": " + cause
	case n.id != partition.ID{}:
		return n.id.Path() + ": " + cause
	default:
		return cause
	}
}

// explain returns what the entry is about, as its reason or else its event says, and the rest of the reason.
func (a advisory) explain(ctx context.Context, b *broker.Broker) (about name, cause string, _ error) {
	head, cause, _ := strings.Cut(a.Reason, ": ")
	if id, err := partition.ParsePath(head); err == nil {
		return name{id: id}, cause, nil
	}
	if events.FilterMatches(events.CompletedFilter(""), head) {
		return name{completion: head}, cause, nil
	}
	event, err := a.event(ctx, b)
	return nameOf(event), a.Reason, err
}

// event returns the event that the entry is about, or a zero one if the stream has none.
func (a advisory) event(ctx context.Context, b *broker.Broker) (events.Event, error) {
	msg, err := b.Handle(broker.EventsStream).At(ctx, max(a.Sequence, 1))
	if errors.Is(err, broker.ErrNoMessage) || err == nil && !a.mayBeAbout(msg) {
		return events.Event{}, nil
	}
	event, _ := events.ParseEvent(msg.Body) // What is no event has no partition.
	return event, err
}

// mayBeAbout is false for an event that is younger than its advisory, and so of a stream that was made anew.
func (a advisory) mayBeAbout(msg events.Stored) bool {
	return a.Sequence != 0 && !msg.Time.After(a.Time.Add(time.Minute))
}

// byStream reports whether the entry is the broker's word that it dropped an event which the loader had in hand.
func (a advisory) byStream() bool {
	return a.Reason == "Unacknowledged message was deleted" || a.Reason == "Message deleted by stream limits"
}

// tidyAdvisories writes each new entry's name into it while its event is there. It removes those
// about events that the stream dropped, which no loader gave up on, and which are owed again.
func (w *wire) tidyAdvisories(ctx context.Context, stream SetAsideStream) error {
	if w.tidied.Time.Before(stream.Created) {
		w.tidied = events.Mark{}
	}
	for entry, err := range advisories(ctx, w.Broker, "*", w.tidied.Sequence+1) {
		if err != nil {
			return err
		}
		about, cause, err := entry.explain(ctx, w.Broker)
		if err != nil {
			return err
		}
		replaced := entry.byStream()
		if named := about.before(cause); !replaced && named != entry.Reason {
			entry.Reason = named
			if putAdvisory(ctx, w.Broker, entry, jetstream.WithMsgID(fmt.Sprint(entry.at.Sequence, ".", entry.at.Time.UnixNano()))) != nil {
				return nil // The stream is full, and the loader is in doubt for that. The next round tries again.
			}
			replaced = true
		}
		if replaced {
			if err := removeAdvisory(ctx, w.Broker, entry.at); err != nil {
				return err
			}
		}
		w.tidied = entry.at
	}
	return nil
}
