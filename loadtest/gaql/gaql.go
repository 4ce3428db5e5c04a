// Package gaql makes rows shaped like a Google Ads report.
// A row depends only on its report's seed and its index, so what was sent can
// be made again instead of kept.
package gaql

import (
	"crypto/sha256"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
)

// Report is a sequence of distinct rows. Reports with different seeds share none.
type Report struct {
	Seed uint64
	Rows int
	// Nested rows are about 1,150 bytes each, and flat ones 330.
	Nested bool
}

// Append appends the rows from index from up to to, each with its newline.
func (r Report) Append(dst []byte, from, to int) []byte {
	for i := from; i < to; i++ {
		if r.Nested {
			dst = appendAd(dst, r.Seed, i)
		} else {
			dst = appendRow(dst, r.Seed, i)
		}
	}
	return dst
}

// Payload returns all the rows.
func (r Report) Payload() []byte {
	return r.Append(make([]byte, 0, r.Rows*340), 0, r.Rows)
}

// Digest returns the payload's SHA-256 in hex, and its size, without holding it.
func (r Report) Digest() (sum string, size int64) {
	hash := sha256.New()
	var row []byte
	for i := range r.Rows {
		row = r.Append(row[:0], i, i+1)
		hash.Write(row)
		size += int64(len(row))
	}
	return hex.EncodeToString(hash.Sum(nil)), size
}

var (
	themes   = []string{"Brand", "Generic", "Competitor", "Remarketing", "Frühjahr", "夏のセール", `\"Sale\" & more`}
	regions  = []string{"US", "DE", "JP", "UK & IE", "LATAM", "Nordics"}
	statuses = []string{"ENABLED", "ENABLED", "ENABLED", "PAUSED", "REMOVED"}
	devices  = []string{"MOBILE", "DESKTOP", "TABLET", "CONNECTED_TV"}
)

func appendRow(b []byte, seed uint64, index int) []byte {
	var source rand.PCG
	source.Seed(seed, uint64(index))
	below := func(n uint64) uint64 { return source.Uint64() % n }
	text := func(prefix string, choices []string) {
		b = append(append(b, prefix...), choices[below(uint64(len(choices)))]...)
	}
	number := func(prefix string, n uint64) { b = strconv.AppendUint(append(b, prefix...), n, 10) }

	impressions := 1 + below(200_000)
	clicks := below(impressions/10 + 1)
	number(`{"campaign_id":`, seed)
	text(`,"campaign_name":"`, themes)
	text(` | `, regions)
	text(`","campaign_status":"`, statuses)
	number(`","ad_group_id":`, 140_000_000_000+below(9_000_000_000))
	number(`,"ad_group_criterion_id":`, 300_000_000+uint64(index))
	text(`,"segments_device":"`, devices)
	number(`","metrics_impressions":`, impressions)
	number(`,"metrics_clicks":`, clicks)
	number(`,"metrics_cost_micros":`, clicks*(10_000+below(3_000_000)))
	number(`,"metrics_conversions":`, below(clicks/8+1))
	number(`.`, below(100))
	number(`,"metrics_ctr":0.0`, below(10_000_000_000_000_000))
	return append(b, "}\n"...)
}
