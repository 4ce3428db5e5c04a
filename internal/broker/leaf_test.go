package broker

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func connectToLeaf(t *testing.T, r *rig.Rig, user testbed.User) *Broker {
	t.Helper()
	cfg := Config{URL: r.Broker.Leaf.URL(), User: string(user), Password: user.Password()}
	nc, err := Connect(cfg, t.Name(), slog.New(slog.DiscardHandler), PrivateInbox)
	must(t, err)
	t.Cleanup(nc.Close)
	b, err := NewInDomain(nc, testbed.HubDomain)
	must(t, err)
	return b
}

func wantLinkKept(t *testing.T, r *rig.Rig) {
	t.Helper()
	if log := r.Broker.Leaf.Log(); strings.Contains(log, "connection closed") {
		t.Errorf("the leaf node lost its link:\n%s", log)
	}
}

func customer(t *testing.T, n int) partition.ID {
	id, _, invalid := events.ParseSubject(fmt.Sprintf("raw.s.%d.q.2024-06-01.2024-06-02T04:05:06.789Z.rows", n))
	if invalid != nil {
		t.Fatal(invalid)
	}
	return id
}

func TestTheLargestMessageIsReadThroughALeafNode(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{Nodes: nodes, Shipped: true, Leaf: true})
			b, ctx := connectToLeaf(t, r, testbed.WorkerUser), rig.Context(t)
			rig.Eventually(t, func() error {
				_, err := b.Ensure(ctx, Assets{MaxBytes: 64 << 20, Shards: 1})
				return err
			})
			if got := r.Stream(RawStream).CachedInfo().Config.Replicas; got != nodes {
				t.Errorf("RAW has %d replicas", got)
			}
			want := func(sequence uint64, body []byte) func(events.Message, error) {
				return func(got events.Message, err error) {
					t.Helper()
					if err != nil || got.Sequence != sequence || !bytes.Equal(got.Body, body) || got.Time.IsZero() {
						t.Errorf("got message %d of %d bytes and %v, want %d of %d", got.Sequence, len(got.Body), err, sequence, len(body))
					}
				}
			}
			wantNone := func(_ events.Message, err error) {
				t.Helper()
				if !errors.Is(err, ErrNoMessage) {
					t.Errorf("got %v, want no message", err)
				}
			}
			small, large := []byte("{}"), bytes.Repeat([]byte("x"), int(b.nc.MaxPayload()))
			operator := connectToLeaf(t, r, testbed.OperatorUser)

			first := send(t, b, 1, small)
			want(first, small)(b.Message(ctx, first))
			want(first, small)(operator.NextMessage(ctx, 0, 0))

			second, third := send(t, b, 1, large), send(t, b, 2, large)
			want(second, large)(b.Message(ctx, second))
			want(third, large)(b.NextMessage(ctx, 0, second))
			want(second, large)(b.LastMessage(ctx, customer(t, 1)))
			wantNone(b.LastMessage(ctx, customer(t, 3)))
			wantNone(b.NextMessage(ctx, 1, 0))
			wantNone(b.Message(ctx, first-1))
			wantNone(b.Message(ctx, third+1))
			must(t, r.Stream(RawStream).DeleteMsg(ctx, second))
			rig.Eventually(t, func() error { // A replica may not have deleted it yet.
				if got, err := b.Message(ctx, second); !errors.Is(err, ErrNoMessage) {
					return fmt.Errorf("in place of a deleted message came %d, %w", got.Sequence, err)
				}
				return nil
			})
			if _, err := operator.Message(ctx, third); !errors.Is(err, errNeedsConsumer) {
				t.Errorf("the operator got %v", err)
			}
			wantLinkKept(t, r)
		})
	}
}

func TestMorePartitionsThanOneReplyHoldsAreListedThroughALeafNode(t *testing.T) {
	t.Parallel()
	const partitions = 20_000
	r := rig.New(t, rig.Options{Leaf: true})
	b, ctx := connectToLeaf(t, r, testbed.WorkerUser), rig.Context(t)
	_, err := b.Ensure(ctx, testAssets)
	must(t, err)
	for n := 1; n < partitions; n++ {
		must(t, b.nc.Publish(events.Subject(customer(t, n), events.Rows), nil))
		if n%1000 == 0 {
			send(t, b, n, nil) // Waits for the stream to catch up.
		}
	}
	send(t, b, partitions, nil)
	if ids, err := b.Queued(ctx, partition.Selector{}); err != nil || len(ids) != partitions {
		t.Errorf("got %d partitions and %v", len(ids), err)
	}
	wantLinkKept(t, r)
}

func TestMoreSubjectsThanOneReplyHoldsAreNamedThroughALeafNode(t *testing.T) {
	t.Parallel()
	const subjects = 2100
	r := rig.New(t, rig.Options{Leaf: true})
	b, ctx := connectToLeaf(t, r, testbed.WorkerUser), rig.Context(t)
	_, err := b.Ensure(ctx, testAssets)
	must(t, err)
	for n := range subjects {
		_, err := b.js.Publish(ctx, events.TypeDeleted.Subject(customer(t, n)), nil)
		must(t, err)
	}
	if _, err := b.listSubjects(ctx, EventsStream, ">"); !errors.Is(err, errNeedsConsumer) {
		t.Errorf("a listing gave %v", err)
	}
	if named, err := b.Handle(EventsStream).Subjects(ctx, ">"); err != nil || len(named) != subjects {
		t.Errorf("got %d subjects and %v", len(named), err)
	}
	wantLinkKept(t, r)
}
