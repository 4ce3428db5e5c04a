package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// percentile returns the least value that p percent of the values do not exceed.
func percentile[T cmp.Ordered](values []T, p float64) T {
	rank := int(math.Ceil(p / 100 * float64(len(values))))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// timings are the runs of one measurement.
type timings []time.Duration

// median is the mean of the middle two, if the runs are even in number.
func (t timings) median() time.Duration {
	sorted := slices.Sorted(slices.Values(t))
	return (sorted[(len(t)-1)/2] + sorted[len(t)/2]) / 2
}

// rate returns n for each second of the median.
func (t timings) rate(n int) string { return comma(int(float64(n) / t.median().Seconds())) }

// over returns how many times as long t takes as other.
func (t timings) over(other timings) float64 { return float64(t.median()) / float64(other.median()) }

// against compares the speed of t with that of other, which took turns with it.
func (t timings) against(other timings) string {
	won := 0
	for round := range t {
		if t[round] < other[round] {
			won++
		}
	}
	return fmt.Sprintf("%.2f times as fast, and faster in %d of %d rounds", other.over(t), won, len(t))
}

func (t timings) String() string {
	return fmt.Sprintf("%6.2f s (%.2f to %.2f)", t.median().Seconds(), slices.Min(t).Seconds(), slices.Max(t).Seconds())
}

type drainages []drainage

func (runs drainages) elapsed() (t timings) {
	for _, run := range runs {
		t = append(t, run.elapsed)
	}
	return t
}

// usage gives the median CPU time, and the highest peak of any run.
func (runs drainages) usage() string {
	var cpu timings
	var peak int64
	for _, run := range runs {
		cpu, peak = append(cpu, run.CPU), max(peak, run.PeakRSS)
	}
	return fmt.Sprintf("CPU %.2f s, peak memory %d MiB", cpu.median().Seconds(), peak>>20)
}

func comma(n int) string { return humanize.Comma(int64(n)) }

func (b *bench) heading(s setup, about string) {
	fmt.Fprintf(b.out, "\n%s on %s: %s\n", s.name, s.backend, about)
}

func (b *bench) figure(label, value string) { fmt.Fprintf(b.out, "  %-22s %s\n", label, value) }

// speed prints how long l took, and the rates that follow.
func (b *bench) speed(label string, t timings, l load) {
	b.figure(label, fmt.Sprintf("%s %11s rows/s %7s partitions/s", t, t.rate(l.rows()), t.rate(len(l.Partitions))))
}
