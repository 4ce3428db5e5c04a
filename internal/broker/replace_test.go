package broker

import (
	"strings"
	"testing"
)

func TestReadingAStreamThatGivesFewerMessagesThanItCountedEndsInAnError(t *testing.T) {
	t.Parallel()
	b, _ := start(t)
	stream, err := b.js.Stream(t.Context(), RawStream)
	must(t, err)
	for position, want := range []string{"gave 0 in order", "gave 1 in order", "gave 2 in order"} {
		must(t, stream.Purge(t.Context()))
		sequences := []uint64{send(t, b, 1, nil), send(t, b, 2, nil), send(t, b, 3, nil)}
		old, err := b.Outgoing(t.Context())
		must(t, err)
		must(t, stream.DeleteMsg(t.Context(), sequences[position]))

		var last error
		for _, err := range old.Read(t.Context()) {
			last = err
		}
		if last == nil || !strings.Contains(last.Error(), "holds 3 messages, and the broker "+want) {
			t.Errorf("without message %d it ended with %v", position, last)
		}
	}
}
