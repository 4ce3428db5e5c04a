package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

const (
	statusHeader      = "Status"
	descriptionHeader = "Description"

	// Heartbeats move the position, and so let the stream be trimmed. The longer a feed has
	// stood still, the fewer it asks for.
	feedHeartbeat, idleHeartbeat = 200 * time.Millisecond, pullExpiry * 3 / 10
	// After each feedSilence past a heartbeat's time, the broker is asked whether the consumer is
	// alive. Even so it is given up after feedPatience, as the broker gives up an idle one.
	feedSilence  = time.Second
	feedPatience = 30 * time.Second
	pullExpiry   = 10 * time.Second
	// maxIdleBeats is how many heartbeats in a row may leave a feed where it is, if more is due.
	// The broker sends them without end while it cannot read one of its files.
	maxIdleBeats = 15
	// fullPull is the bytes that one pull asks for. Less than two are outstanding,
	// which is far below the 64 MiB at which the broker, by default, drops a connection.
	fullPull = 4 << 20
	// minMessage is less than any message of RAW counts against a pull.
	minMessage   = 64
	maxPullBatch = fullPull / minMessage
	// spareInbox is room for the broker's own messages while a reader is busy.
	spareInbox = 1024
)

// Feed reads some shards of RAW in order, without acknowledgements, through a
// consumer of its own. After any error it is finished: open another, whose
// consumer has a new name and so may be placed on a server that is alive.
//
// It makes its own pulls. nats.go's would take an extractor's empty message with
// a header named Status for one of the broker's, and drop it every time.
type Feed struct {
	nc       *nats.Conn
	js       jetstream.JetStream
	broker   *Broker
	consumer string
	sub      *nats.Subscription
	inbox    chan *nats.Msg

	pull        int    // bytes that each pull asks for
	batch       int    // messages that each pull asks for, within the server's max_request_batch
	backlog     uint64 // messages that the consumer had to send at first
	outstanding int    // bytes asked for and not yet received
	delivered   uint64 // the consumer's sequence
	position    uint64
	due         uint64        // a sequence that the stream is known to have reached, or 0
	idleBeats   int           // heartbeats since the position last moved
	idleFor     time.Duration // the time that they stand for
	heartbeat   time.Duration // that of the latest pull
	silence     *time.Timer
	reconnects  uint64 // the connection's count when the feed was opened
	reconnected chan nats.Status
}

// OpenFeed starts to read the messages after a sequence, of the given shards or,
// if they are nil, of all.
func (b *Broker) OpenFeed(ctx context.Context, shards []int, after uint64) (*Feed, error) {
	cfg := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1}
	for _, shard := range shards {
		cfg.FilterSubjects = append(cfg.FilterSubjects, shardFilters(shard)...)
	}
	feed, err := b.openFeed(ctx, cfg)
	return feed, b.noteFeed(err)
}

// openFeed takes from cfg which messages to read.
func (b *Broker) openFeed(ctx context.Context, cfg jetstream.ConsumerConfig) (*Feed, error) {
	cfg.Name, cfg.InactiveThreshold = "sinkworker-"+rand.Text(), feedPatience
	consumer, err := b.createReader(ctx, RawStream, cfg)
	if err != nil {
		return nil, fmt.Errorf("creating a consumer of %s: %w", RawStream, Explain(err))
	}
	info := consumer.CachedInfo()
	f := &Feed{
		nc: b.nc, js: b.js, broker: b, consumer: cfg.Name, backlog: info.NumPending,
		position: max(cfg.OptStartSeq, 1) - 1, pull: b.pullSize(),
		batch:   min(cmp.Or(info.Config.MaxRequestBatch, maxPullBatch), maxPullBatch),
		silence: time.NewTimer(feedSilence), reconnects: b.nc.Stats().Reconnects,
	}
	f.inbox = make(chan *nats.Msg, 2*f.batch+spareInbox)
	if f.sub, err = b.nc.ChanSubscribe(b.nc.NewInbox(), f.inbox); err != nil {
		return nil, err
	}
	f.reconnected = b.nc.StatusChanged(nats.CONNECTED)
	return f, nil
}

// Close deletes the consumer without waiting. If that fails, the broker deletes
// it once it has been idle.
func (f *Feed) Close() {
	if f.lostConnection() && f.delivered < f.backlog {
		f.broker.shrinkPulls(f.pull)
	}
	f.silence.Stop()
	f.nc.RemoveStatusListener(f.reconnected)
	_ = f.sub.Unsubscribe()
	_ = f.nc.PublishRequest(f.broker.apiSubject("CONSUMER.DELETE."+RawStream+"."+f.consumer), f.sub.Subject, nil)
}

// Position returns a sequence up to which Read has returned every message of the
// feed's shards. While they are idle it follows the consumer's heartbeats, which
// tell how far the broker has searched.
//
// Nothing else may vouch for that. A get of the next message says "not found" also
// when the broker fails to read its own files.
func (f *Feed) Position() uint64 { return f.position }

// Read waits for a message or for the position to move, then appends to batch as
// many messages as have arrived and fit its capacity.
func (f *Feed) Read(ctx context.Context, batch []events.Message) ([]events.Message, error) {
	batch, err := f.read(ctx, batch)
	if err != nil && ctx.Err() == nil && f.broker.acrossLeaf() {
		f.broker.failedFeeds.Add(1)
	}
	return batch, err
}

func (f *Feed) read(ctx context.Context, batch []events.Message) ([]events.Message, error) {
	const maxBytes = 1 << 20
	before := f.position
	for size := 0; len(batch) < cap(batch) && size < maxBytes; {
		if err := f.refill(); err != nil {
			return nil, err
		}
		var msg *nats.Msg
		var err error
		select {
		case msg = <-f.inbox:
		default:
			if f.position != before {
				return batch, ctx.Err()
			}
			if msg, err = f.await(ctx); err != nil {
				return nil, err
			}
		}
		if msg.Reply == "" {
			err = f.control(msg)
		} else {
			batch, err = f.accept(batch, msg)
			size += len(msg.Data)
		}
		if err != nil {
			return nil, err
		}
	}
	return batch, ctx.Err()
}

// await returns the next delivery or heartbeat. Those of a busy broker can be seconds
// late, because it sends nothing for a stream while it stores a queue of its messages.
func (f *Feed) await(ctx context.Context) (*nats.Msg, error) {
	for range feedPatience / (f.heartbeat + feedSilence) {
		f.silence.Reset(f.heartbeat + feedSilence)
		select {
		case msg := <-f.inbox:
			return msg, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-f.silence.C:
		case <-f.reconnected:
		}
		if err := f.checkAlive(ctx); err != nil && len(f.inbox) == 0 {
			return nil, fmt.Errorf("the consumer's heartbeat has stopped: %w", err)
		}
	}
	return nil, fmt.Errorf("the consumer has sent nothing for %s", feedPatience)
}

// Exists returns nil if the broker still has the feed's consumer. None outlives a restore, so
// whatever the broker has said of the stream since the feed was opened is of the history that
// the feed reads.
func (f *Feed) Exists(ctx context.Context) error {
	_, err := f.js.Consumer(OneRequest(ctx), RawStream, f.consumer)
	return err
}

// checkAlive returns nil if the consumer has something to send, or a pull to answer.
func (f *Feed) checkAlive(ctx context.Context) error {
	if f.lostConnection() {
		return nats.ErrDisconnected // Deliveries may have been lost with the connection.
	}
	consumer, err := f.js.Consumer(OneRequest(ctx), RawStream, f.consumer)
	if err != nil {
		return err
	}
	if info := consumer.CachedInfo(); info.NumWaiting == 0 && info.Delivered.Consumer == f.delivered {
		return errors.New("it has no pull")
	}
	return nil
}

func (f *Feed) lostConnection() bool {
	return !f.nc.IsConnected() || f.nc.Stats().Reconnects != f.reconnects
}

func (f *Feed) refill() error {
	if f.outstanding >= f.pull {
		return nil
	}
	f.pull = max(f.pull, f.broker.pullSize())
	f.outstanding += f.pull
	f.heartbeat = min(max(f.idleFor/4, feedHeartbeat), idleHeartbeat)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"idle_heartbeat":%d}`,
		f.batch, f.pull, pullExpiry, f.heartbeat)
	return f.nc.PublishRequest(f.broker.apiSubject("CONSUMER.MSG.NEXT."+RawStream+"."+f.consumer), f.sub.Subject, request)
}

func (f *Feed) accept(batch []events.Message, msg *nats.Msg) ([]events.Message, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, err
	}
	if f.delivered++; meta.Sequence.Consumer != f.delivered {
		return nil, fmt.Errorf("delivery %d came in place of %d", meta.Sequence.Consumer, f.delivered)
	}
	f.outstanding -= msg.Size()
	f.moveTo(meta.Sequence.Stream)
	m := events.Message{Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Header: msg.Header, Body: msg.Data, Size: msg.Size() - len(msg.Reply)}
	m.Shard, m.Subject = splitShard(msg.Subject)
	m.BadHeader = msg.Header == nil && m.Size > len(msg.Subject)+len(msg.Data)
	m.Interpret()
	return append(batch, m), nil
}

func (f *Feed) moveTo(position uint64) { f.position, f.idleBeats, f.idleFor = position, 0, 0 }

// control handles a message from the broker itself.
func (f *Feed) control(msg *nats.Msg) error {
	status, description := msg.Header.Get(statusHeader), msg.Header.Get(descriptionHeader)
	if status == "100" {
		if last := msg.Header.Get("Nats-Last-Consumer"); last != strconv.FormatUint(f.delivered, 10) {
			return fmt.Errorf("deliveries up to %s were sent, and %d came", last, f.delivered)
		}
		searched, err := strconv.ParseUint(msg.Header.Get("Nats-Last-Stream"), 10, 64)
		if err != nil {
			return err
		}
		return f.beat(searched)
	}
	// A pull has expired or had all its messages, or the next message did not fit what was left of it.
	unused, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Bytes"))
	if err != nil || status != "408" && !strings.Contains(description, "MaxBytes") && description != "Batch Completed" {
		return fmt.Errorf("the consumer says %s %s", status, description)
	}
	f.outstanding -= unused
	if status != "408" && unused == f.pull {
		f.pull *= 2 // Pulls have been shrunk, or the message was stored under a higher max_payload.
	}
	return nil
}

// beat takes a heartbeat, which says how far the broker has searched.
func (f *Feed) beat(searched uint64) error {
	if searched > f.position {
		f.moveTo(searched)
		return nil
	}
	f.idleBeats++
	f.idleFor += f.heartbeat
	if f.position < f.due && f.idleBeats > maxIdleBeats {
		return retry.Final(fmt.Errorf("stream %s goes up to sequence %d, and the broker gives nothing after %d; see its log", RawStream, f.due, f.position))
	}
	return nil
}
