package broker

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
)

const (
	rawSubjects = "raw.*.*.*.*.>"
	shardPrefix = "shard."
	// shardsKey, in the stream's metadata, shows up an edit of the shard count.
	shardsKey = "sinkworker.shards"
	// releaseNote follows that count. Every release refuses a value that it does not expect there,
	// before it does anything else and then at each look at the stream, and quotes it. So the
	// note keeps earlier workers out, whatever has become of RAW_STATE.
	releaseNote = " (format 3: if you read this, upgrade this program)"
	// leastOrigin is below the first sequence of any RAW, which is a time in Unix microseconds.
	leastOrigin = 1e15
)

// shardTransform has the broker put a hash of the partition's key before each
// subject, so that extractors know nothing of shards.
func shardTransform(shards int) jetstream.SubjectTransformConfig {
	return jetstream.SubjectTransformConfig{
		Source:      rawSubjects,
		Destination: fmt.Sprintf(shardPrefix+"{{partition(%d,1,2,3,4)}}.raw.{{wildcard(1)}}.{{wildcard(2)}}.{{wildcard(3)}}.{{wildcard(4)}}.>", shards),
	}
}

// The broker stores a subject that has * or > as a token without transforming it. Such
// a message belongs to strayShard, whose owner rejects it.
const (
	strayFilter = "raw.>"
	strayShard  = 0
)

// shardFilters returns the filters that match a shard's messages.
func shardFilters(shard int) []string {
	filters := []string{shardPrefix + strconv.Itoa(shard) + ".>"}
	if shard == strayShard {
		filters = append(filters, strayFilter)
	}
	return filters
}

// Raw is the state of the stream RAW, as its leader saw it at one moment.
type Raw struct {
	// Origin is the stream's first sequence ever. It tells the stream from one
	// that was deleted.
	Origin uint64
	Shards int
	// First and Last are the sequences held. First is Last+1 if there are none.
	First, Last uint64
	// FirstTime and LastTime are when those were stored, and Now is the leader's time.
	FirstTime, LastTime, Now time.Time
	Bytes, MaxBytes          int64
	// Usage is the share of the stream's capacity that is taken.
	Usage float64
	// Full means that it may have no room for the next message.
	Full       bool
	Replicated bool
}

// Raw returns the state of RAW. It fails with ErrUnusable if the stream's
// settings could lose rows or stall.
func (b *Broker) Raw(ctx context.Context) (Raw, error) {
	info, err := b.leadersInfo(ctx, RawStream)
	if err != nil {
		return Raw{}, err
	}
	cfg, state := info.Config, info.State
	if isClosed(cfg) {
		return Raw{}, fmt.Errorf("%w: sinkworker recover has closed stream %s; if it is not still at work, run it again", ErrUnusable, RawStream)
	}
	shards, problems := checkRaw(cfg)
	if problems != nil {
		return Raw{}, fmt.Errorf("%w: stream %s could lose rows or stall: %s", ErrUnusable, RawStream, strings.Join(problems, "; "))
	}
	raw := Raw{
		Origin: cfg.FirstSeq, Shards: shards, First: state.FirstSeq, Last: state.LastSeq,
		FirstTime: state.FirstTime, LastTime: state.LastTime, Now: info.TimeStamp,
		Bytes: int64(state.Bytes), MaxBytes: cfg.MaxBytes, Replicated: cfg.Replicas > 1,
	}
	if cfg.MaxBytes > 0 {
		raw.Usage = float64(state.Bytes) / float64(cfg.MaxBytes)
		raw.Full = raw.Usage >= 0.5 && raw.Bytes+b.nc.MaxPayload() >= cfg.MaxBytes
	}
	if cfg.MaxMsgs > 0 {
		raw.Usage = max(raw.Usage, float64(state.Msgs)/float64(cfg.MaxMsgs))
		raw.Full = raw.Full || raw.Usage >= 1
	}
	return raw, nil
}

// checkRaw returns the number of shards, and each setting that must change.
func checkRaw(cfg jetstream.StreamConfig) (shards int, problems []string) {
	var transform jetstream.SubjectTransformConfig
	if cfg.SubjectTransform != nil {
		transform = *cfg.SubjectTransform
	}
	_, _ = fmt.Sscanf(transform.Destination, shardPrefix+"{{partition(%d,", &shards) // Checked below.
	created, recorded := cfg.Metadata[shardsKey]
	created = strings.TrimSuffix(created, releaseNote)
	return shards, remedies([]rule{
		{!slices.Equal(cfg.Subjects, []string{rawSubjects}), "its subjects must be " + rawSubjects + " alone"},
		{shards < 1 || shards > MaxShards || transform != shardTransform(shards), "its subject transform is not sinkworker's, so " + recreate},
		{recorded && created != strconv.Itoa(shards), "its subject transform must keep the " + created + " shards that it was created with"},
		{cfg.FirstSeq < leastOrigin, "its first_seq is not a time in Unix microseconds, so positions in an earlier stream could be taken for its own; " + recreate},
		{cfg.Retention != jetstream.LimitsPolicy, "its retention must be limits"},
		{cfg.Storage != jetstream.FileStorage, "its storage must be file"},
		{cfg.PersistMode == jetstream.AsyncPersistMode, "its persist_mode must not be async"},
		{cfg.Discard != jetstream.DiscardNew, "its discard policy must be new"},
		{cfg.MaxAge > 0, "remove its max_age limit"},
		{cfg.MaxMsgsPerSubject > 0, "remove its max_msgs_per_subject limit"},
		{cfg.AllowRollup, "turn off its rollups (allow_rollup_hdrs)"},
		{cfg.AllowMsgTTL, "it must not allow message TTLs (allow_msg_ttl)"},
		{cfg.DenyPurge, "it must allow purges (deny_purge)"},
		{cfg.NoAck, "it must acknowledge messages (no_ack)"},
		{cfg.Sealed, "it must not be sealed"},
		{len(cfg.Sources) > 0, "remove its sources"},
	})
}

// Trim removes the messages up to and including sequence last from RAW.
func (b *Broker) Trim(ctx context.Context, last uint64) error {
	if last == 0 {
		return nil // A purge below 1 would take everything.
	}
	return b.purge(ctx, RawStream, jetstream.StreamPurgeRequest{Sequence: last + 1})
}

// Message returns a message of RAW, or ErrNoMessage.
func (b *Broker) Message(ctx context.Context, sequence uint64) (events.Message, error) {
	return b.getRaw(ctx, getRequest{Sequence: sequence})
}

// NextMessage returns the shard's first message after a sequence, or
// ErrNoMessage. It is for reports, and never a reason to pass over a message.
func (b *Broker) NextMessage(ctx context.Context, shard int, after uint64) (events.Message, error) {
	var next events.Message
	for _, filter := range shardFilters(shard) {
		switch stored, err := b.getRaw(ctx, getRequest{Sequence: after + 1, NextFor: filter}); {
		case errors.Is(err, ErrNoMessage):
		case err != nil:
			return events.Message{}, err
		case next.Sequence == 0 || stored.Sequence < next.Sequence:
			next = stored
		}
	}
	if next.Sequence == 0 {
		return events.Message{}, ErrNoMessage
	}
	return next, nil
}

// ShardOf returns the shard that shardTransform gives a subject, or the start of one that
// has the partition's key.
func ShardOf(subject string, shards int) int {
	const keyEnd = 5 // raw, and the four parts of the key
	tokens := strings.SplitN(subject, ".", keyEnd+1)
	hash := fnv.New32a()
	hash.Write([]byte(strings.Join(tokens[1:min(keyEnd, len(tokens))], "")))
	return int(hash.Sum32() % uint32(shards))
}
