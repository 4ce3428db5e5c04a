package client_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/client"
)

func TestAttemptsKeepToTheClockHoweverManyWritersAreOpened(t *testing.T) {
	ctx, c, key := setUp(t)
	other := key
	for i := range 20_000 {
		other.CustomerID = strconv.Itoa(i + 2)
		_, err := c.WritePartition(ctx, other, run)
		must(t, err)
	}
	first, err := c.WritePartition(ctx, key, run)
	must(t, err)
	must(t, first.WriteJSON(ctx, []byte(`{"first":true}`)))
	must(t, first.Flush(ctx))

	byAnotherProcess := client.WithAttempt(time.Now().UnixMilli() + 1)
	retry, err := c.WritePartition(ctx, key, run, byAnotherProcess)
	must(t, err)
	_, err = retry.Finalize(ctx, meta)
	must(t, err)
}
