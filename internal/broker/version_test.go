package broker

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestServersThatCanMissALastValueAreWarnedOf(t *testing.T) {
	b, _ := start(t)
	info, err := b.streamInfo(t.Context(), stateStream)
	must(t, err)
	if got := info.Config.Metadata[serverVersionKey]; got != b.nc.ConnectedServerVersion() {
		t.Fatalf("the stream names the version %q", got)
	}
	for version, want := range map[string]bool{"2.12.6": false, "2.12.7": true, "2.12.9": true, "2.12.10": false, "2.14.7": false} {
		info := jetstream.StreamInfo{Config: jetstream.StreamConfig{Name: stateStream, Metadata: map[string]string{serverVersionKey: version}}}
		if got := risks(&info); strings.Contains(strings.Join(got, ""), version) != want {
			t.Errorf("%s: got %q", version, got)
		}
	}
}
