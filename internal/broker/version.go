package broker

import (
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
)

// serverVersionKey, in a stream's metadata, is the version of the server that has it.
const serverVersionKey = "_nats.ver"

// checkVersion refuses servers that can acknowledge, as a duplicate, a resent
// message that they never stored.
func checkVersion(version string) error {
	switch {
	case !versionIsAtLeast(version, 0, 0, 1):
		return fmt.Errorf("the broker's version is unknown: %w", nats.ErrDisconnected)
	case !versionIsAtLeast(version, 2, 12, 4):
		return fmt.Errorf("%w: it is NATS %s, which can lose a resent message; upgrade it to 2.12.4 or later", ErrUnusable, version)
	default:
		return nil
	}
}

// batchesAreSafe is false for servers that, near a storage limit, can drop some of an
// atomic batch and acknowledge it all. They sync each message of a batch anyway.
func batchesAreSafe(version string) bool { return versionIsAtLeast(version, 2, 15, 0) }

// versionIsAtLeast is false if version is unreadable.
func versionIsAtLeast(version string, major, minor, patch int) bool {
	var got [3]int
	_, err := fmt.Sscanf(version, "%d.%d.%d", &got[0], &got[1], &got[2])
	return err == nil && slices.Compare(got[:], []int{major, minor, patch}) >= 0
}

// missesLastValues is true for servers that, after a restart, can fail to find a subject's
// message in a stream that keeps one a subject, as RAW_STATE and RAW_DLQ do.
func missesLastValues(version string) bool {
	return versionIsAtLeast(version, 2, 12, 7) && !versionIsAtLeast(version, 2, 12, 10)
}
