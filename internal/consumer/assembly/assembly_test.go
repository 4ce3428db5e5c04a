package assembly

import (
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// The protocol's stories are told in package assembler, where they also meet crashes.

func TestOnlySoManyMessagesWaitBehindAGap(t *testing.T) {
	a := New(time.Minute)
	var last Step
	for i := range maxWaiting + 1 {
		if i > 0 && last.Action != HoldMessage {
			t.Fatalf("message %d got %+v", i, last)
		}
		last = a.Apply(Input{Sequence: uint64(i + 1), Kind: events.Rows, Count: 1, Header: events.Header{Numbered: true, Offset: int64(i + 1)}}, time.Time{})[0]
	}
	if last.Rejection == nil || last.Rejection.Reason != events.MissingRows || !strings.Contains(last.Rejection.Detail, "lacked row 0 after 100000 later") {
		t.Errorf("one more got %+v", last)
	}
}
