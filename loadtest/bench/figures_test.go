package bench

import (
	"testing"
	"time"
)

func TestMedianOfOddAndEvenRuns(t *testing.T) {
	if got := (timings{90, 10, 20}).median(); got != 20 {
		t.Errorf("the median of three is %d, want 20", got)
	}
	if got := (timings{90, 10, 40, 20}).median(); got != 30 {
		t.Errorf("the median of four is %d, want 30", got)
	}
	if got := (timings{2 * time.Second}).rate(5000); got != "2,500" {
		t.Errorf("5,000 in two seconds is %s a second", got)
	}
}

func TestPercentilesAreNearestRanks(t *testing.T) {
	var values []int
	for value := 200; value > 0; value-- {
		values = append(values, value)
	}
	if p50, p99 := percentile(values, 50), percentile(values, 99); p50 != 100 || p99 != 198 {
		t.Errorf("p50 is %d and p99 %d, want 100 and 198", p50, p99)
	}
}

func TestAWorkerThatTakesHalfTheTimeIsTwiceAsFast(t *testing.T) {
	const want = "2.00 times as fast, and faster in 2 of 3 rounds"
	if got := (timings{1, 2, 9}).against(timings{4, 3, 5}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
