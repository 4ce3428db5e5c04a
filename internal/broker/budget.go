package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// This file shares out the broker's disk. The broker reserves a stream's size when the
// stream is created, so if every stream has one, none can take another's room.

const (
	// stateBytes is about four times what the most keys take. The rest is room that no
	// other stream can fill, so a lease can always be written.
	stateBytes = 2 << 20
	// MinEventsBytes holds a few of the largest events.
	MinEventsBytes = 1 << 20
	// minDeadLettersBytes can be small, since letters that do not fit go to the store.
	minDeadLettersBytes = 64 << 10
	// minSetAsideBytes holds a few dozen entries.
	minSetAsideBytes = 64 << 10
)

// reservationDelay is how long a cluster takes to learn of a new stream's size. Its servers
// report their reservations at most once a second, and meanwhile it promises that room again.
const reservationDelay = 1250 * time.Millisecond

// eventsBytes has a floor because a small RAW does not mean few partitions.
func (a Assets) eventsBytes() int64 { return cmp.Or(a.EventsMaxBytes, max(a.MaxBytes/2, 256<<20)) }

func (a Assets) deadLettersBytes() int64 {
	return cmp.Or(a.DeadLettersMaxBytes, max(a.MaxBytes/4, minDeadLettersBytes))
}

// fit calls try with the asset's size, and halves it down to the least while the broker
// lacks room. A server does not tell an account's users how much it has.
func (a asset) fit(try func(size int64) error) error {
	for size := max(a.MaxBytes, a.least); ; size = max(size/2, a.least) {
		if err := try(size); !isNoRoom(err) || size == a.least {
			return err
		}
	}
}

// title returns the name by which operators know the asset.
func (a asset) title() string { return strings.TrimPrefix(a.Name, "KV_") }

// account is what the NATS account allows on disk.
type account struct {
	// tier is set if the limit depends on the number of replicas.
	tier            string
	limit, reserved int64
	// copies is how many times a stream's size counts against the limit.
	copies int64
	// room is the most that the sizes of further streams could add up to.
	room int64
}

func (b *Broker) account(ctx context.Context, replicas int) (account, error) {
	info, err := b.js.AccountInfo(OneRequest(ctx))
	if err != nil {
		return account{}, fmt.Errorf("reading the account's limits: %w", Explain(err))
	}
	tier, copies := info.Tier, max(replicas, 1)
	var tierName string
	if len(info.Tiers) > 0 {
		// An account with a limit for each number of replicas counts a stream once.
		tierName = "R" + strconv.Itoa(copies)
		if _, ok := info.Tiers[tierName]; !ok {
			return account{}, fmt.Errorf("%w: the account has no tier %s; set NATS_REPLICAS to the number in one that it has: %s",
				ErrUnusable, tierName, strings.Join(slices.Sorted(maps.Keys(info.Tiers)), ", "))
		}
		tier, copies = info.Tiers[tierName], 1
	}
	acc := account{tier: tierName, limit: tier.Limits.MaxStore, reserved: int64(tier.ReservedStore), copies: int64(copies), room: math.MaxInt64}
	if acc.limit >= 0 {
		acc.room = (acc.limit - acc.reserved) / acc.copies
	}
	return acc, nil
}

// share lowers sizes so that together they fit the account: each gets its least, and at
// most half of what is then spare. NATS 2.12 would let a stream's replicas pass the limit.
func (a account) share(assets []asset) []asset {
	if a.limit < 0 {
		return assets
	}
	spare := max(a.limit/a.copies-a.reserved-leastSum(assets), 0)
	shared := slices.Clone(assets)
	for i, want := range shared {
		shared[i].MaxBytes = min(want.MaxBytes, want.least+spare/2)
		spare -= shared[i].MaxBytes - want.least
	}
	return shared
}

func (a account) String() string {
	text := "the account's limit (max_file) is " + byteSize(a.limit)
	if a.tier != "" {
		text += " in the tier " + a.tier + ", which NATS_REPLICAS chooses"
	}
	if a.copies > 1 {
		text += fmt.Sprintf(" for all %d replicas", a.copies)
	}
	if a.reserved > 0 {
		text += ", of which existing streams have " + byteSize(a.reserved)
	}
	return text
}

func leastSum(assets []asset) (sum int64) {
	for _, a := range assets {
		sum += a.least
	}
	return sum
}

// roomError means that the broker lacks room for the missing streams.
type roomError struct{ error }

func (e roomError) Unwrap() error { return e.error }

func tooLittleRoom(assets []asset, obstacle string) error {
	var terms []string
	for _, a := range assets {
		terms = append(terms, a.title()+" "+byteSize(a.least))
	}
	return roomError{fmt.Errorf("%w: the streams need at least %s bytes (%s), but %s; raise that limit, or lower NATS_MAX_BYTES, NATS_EVENTS_MAX_BYTES or NATS_DLQ_MAX_BYTES",
		ErrUnusable, humanize.Comma(leastSum(assets)), strings.Join(terms, " + "), obstacle)}
}

// refusal says which limit a stream was refused for.
func refusal(stream string, err error) string {
	limit := "the server's max_file_store or the account's max_file"
	if HasCode(err, codeStreamTooLarge) {
		limit = "the account's disk_max_stream_bytes"
	}
	return fmt.Sprintf("%s has no room for %s (%s)", limit, stream, description(err))
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
