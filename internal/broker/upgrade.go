package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrOutdated marks a stream that Upgrade must edit before a worker can use it.
var ErrOutdated = fmt.Errorf("%w: a stream is outdated", ErrUnusable)

const upgradeAdvice = "run `sinkworker init --upgrade` as a NATS user that may edit streams, such as admin"

// borrowedKey, in a stream's metadata, is how much of its size it holds for other streams
// during an upgrade.
const borrowedKey = "sinkworker.borrowed"

// checkCurrent returns ErrOutdated if update would change a stream's settings.
func (a asset) checkCurrent(cfg jetstream.StreamConfig) error {
	if _, lacks := a.update(cfg); lacks != nil {
		return fmt.Errorf("%w: %s %s; %s", ErrOutdated, a.title(), strings.Join(lacks, " and "), upgradeAdvice)
	}
	return nil
}

// update returns the settings of an existing stream with all that this release wants of
// it, and says what they lacked. It keeps an operator's choices. Whatever a release adds
// to the streams gets a rule here, and so joins Upgrade and the refusal.
func (a asset) update(cfg jetstream.StreamConfig) (updated jetstream.StreamConfig, lacks []string) {
	cfg.Metadata = maps.Collect(maps.All(cfg.Metadata))
	if borrowed, err := strconv.ParseInt(cfg.Metadata[borrowedKey], 10, 64); err == nil {
		cfg.MaxBytes -= borrowed
		delete(cfg.Metadata, borrowedKey)
		lacks = append(lacks, "was left half upgraded")
	}
	if cfg.MaxBytes <= 0 {
		cfg.MaxBytes, cfg.Discard = a.MaxBytes, a.Discard
		lacks = append(lacks, "has no size")
	}
	if a.Name == RawStream && !strings.HasSuffix(cfg.Metadata[shardsKey], releaseNote) {
		shards, _ := checkRaw(cfg) // The caller has met any problems.
		cfg.Metadata[shardsKey] = strconv.Itoa(shards) + releaseNote
		cfg.AllowAtomicPublish = true // It only saves time, so an operator may turn it off again.
		lacks = append(lacks, "admits workers of earlier releases")
	}
	if a.Name == DeadLettersStream && cfg.MaxAge > 0 {
		cfg.MaxAge = 0
		lacks = append(lacks, "has an age limit (max_age)")
	}
	for _, subject := range a.Subjects {
		if a.Name == EventsStream && !slices.Contains(cfg.Subjects, subject) {
			cfg.Subjects = append(slices.Clip(cfg.Subjects), subject)
			lacks = append(lacks, "does not keep "+subject)
		}
	}
	return cfg, lacks
}

// outdated is a stream that Upgrade will edit. The asset has its new settings.
type outdated struct {
	asset
	lacks []string
	// unsized means that it is to get a size, and so needs room.
	unsized bool
}

// Upgrade edits streams that an earlier release created, and returns a sentence for each
// one that it changed, even with an error. It drops no message, and can be repeated.
// The connection's user must be allowed to edit streams. RAW comes last, so that earlier
// workers go on if another stream cannot be edited.
func (b *Broker) Upgrade(ctx context.Context, assets Assets) (changes []string, err error) {
	var all []asset
	var plan []outdated
	var owed int64 // The least room that the streams still to be edited need.
	for _, want := range assets.streams(time.Now()) {
		info, err := b.streamInfo(ctx, want.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		stream, err := want.plan(info)
		if err != nil {
			return nil, err
		}
		all = append(all, stream.asset)
		if stream.lacks != nil {
			plan = append(plan, stream)
		}
		if stream.unsized {
			owed += stream.least
		}
	}
	if i := slices.IndexFunc(plan, func(s outdated) bool { return s.Name == RawStream }); i >= 0 {
		plan = slices.Concat(plan[:i], plan[i+1:], plan[i:i+1])
	}
	if err := b.checkMayEdit(ctx, plan); err != nil {
		return nil, err
	}
	for _, stream := range plan {
		if stream.unsized {
			owed -= stream.least
		}
		size, err := b.edit(ctx, stream, owed)
		if isNoRoom(err) {
			return changes, tooLittleRoom(all, refusal(stream.Name, err))
		} else if err != nil {
			return changes, err
		}
		changes = append(changes, fmt.Sprintf("Upgraded %s, which has a size of %s.", stream.title(), byteSize(size)))
	}
	return changes, nil
}

// checkMayEdit fails unless every edit of the plan is allowed, and leaves a stream that workers accept.
func (b *Broker) checkMayEdit(ctx context.Context, plan []outdated) error {
	for _, stream := range plan {
		if forbidden, err := b.forbids(ctx, "STREAM.UPDATE."+stream.Name); err != nil {
			return err
		} else if forbidden {
			return fmt.Errorf("%w: %s %s, and this NATS user may not edit streams; %s", ErrOutdated, stream.title(), strings.Join(stream.lacks, " and "), upgradeAdvice)
		}
		if stream.Name == RawStream {
			if _, err := b.Raw(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// plan settles the new settings of a stream. A new size is well above what the stream
// holds, because the broker drops messages to meet one, and more may arrive meanwhile.
func (a asset) plan(info *jetstream.StreamInfo) (outdated, error) {
	stream := outdated{unsized: info.Config.MaxBytes <= 0}
	stream.StreamConfig, stream.lacks = a.update(info.Config)
	if !stream.unsized {
		stream.least = stream.MaxBytes
		return stream, nil
	}
	held := int64(info.State.Bytes)
	safe := held + held/4
	if a.chosen && a.MaxBytes < safe {
		return stream, fmt.Errorf("%w: %s holds %s, so a size of %s could drop messages; ask for %s or more, or leave the size to its default",
			ErrUnusable, a.title(), byteSize(held), byteSize(a.MaxBytes), byteSize(safe+safe/10))
	}
	stream.least = max(a.least, safe)
	if !a.chosen {
		stream.MaxBytes = max(a.MaxBytes, 2*held)
	}
	return stream, nil
}

// edit gives a stream its new settings, with a size that leaves so much room to others.
func (b *Broker) edit(ctx context.Context, stream outdated, leave int64) (size int64, err error) {
	resize := func(size, borrowed int64) error {
		ctx, cancel := context.WithTimeout(ctx, TransferTimeout)
		defer cancel()
		cfg := stream.StreamConfig
		cfg.MaxBytes, cfg.Metadata = size+borrowed, maps.Clone(cfg.Metadata)
		if borrowed > 0 {
			cfg.Metadata[borrowedKey] = strconv.FormatInt(borrowed, 10)
		}
		if _, err := b.js.UpdateStream(ctx, cfg); err != nil {
			if errors.Is(err, context.DeadlineExceeded) { // A leaf node does not pass on its hub's refusal.
				return fmt.Errorf("editing stream %s: %w; %s", stream.Name, err, upgradeAdvice)
			}
			return b.explainEdit(stream.Name, err)
		}
		return nil
	}
	if stream.least == stream.MaxBytes {
		return stream.MaxBytes, resize(stream.MaxBytes, 0)
	}
	// The only way to learn that there is room for the others too is to take it for a moment.
	err = stream.fit(func(candidate int64) error {
		size = candidate
		return resize(size, leave)
	})
	if err != nil || leave == 0 {
		return size, err
	}
	return size, resize(size, 0)
}
