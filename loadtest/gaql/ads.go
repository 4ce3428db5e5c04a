package gaql

import (
	"math/rand/v2"
	"strconv"
)

var (
	phrases = []string{"Free shipping over $50", "Official store", "Jetzt für den Frühling bestellen", "今すぐ購入", "Compare models & prices", "Rated 4.8 by our customers"}
	labels  = []string{"PENDING", "LEARNING", "LOW", "GOOD", "BEST"}
)

// appendAd appends a row as the REST API gives an ad with its texts: objects and arrays of
// objects seven deep, and 64-bit numbers as strings.
func appendAd(b []byte, seed uint64, index int) []byte {
	var source rand.PCG
	source.Seed(seed, uint64(index))
	below := func(n uint64) uint64 { return source.Uint64() % n }
	text := func(prefix string, choices []string) {
		b = append(append(b, prefix...), choices[below(uint64(len(choices)))]...)
	}
	number := func(prefix string, n uint64) { b = strconv.AppendUint(append(b, prefix...), n, 10) }
	assets := func(name string, count uint64) {
		b = append(b, name...)
		for range count {
			text(`{"text":"`, phrases)
			text(`","assetPerformanceLabel":"`, labels)
			b = append(b, `","policySummaryInfo":{"approvalStatus":"APPROVED"}},`...)
		}
		b[len(b)-1] = ']'
	}

	impressions := 1 + below(200_000)
	clicks := below(impressions/10 + 1)
	number(`{"campaign":{"id":"`, seed)
	text(`","name":"`, themes)
	text(`","status":"`, statuses)
	number(`"},"adGroupAd":{"resourceName":"customers/1234567890/adGroupAds/`, 140_000_000_000+below(9_000_000_000))
	number(`","ad":{"id":"`, 600_000_000_000+uint64(index))
	number(`","finalUrls":["https://www.example.com/p/`, below(1_000_000))
	assets(`"],"responsiveSearchAd":{"headlines":[`, 3+below(3))
	assets(`,"descriptions":[`, 2)
	text(`}}},"segments":{"date":"2024-06-01","device":"`, devices)
	number(`"},"metrics":{"impressions":"`, impressions)
	number(`","clicks":"`, clicks)
	number(`","costMicros":"`, clicks*(10_000+below(3_000_000)))
	number(`","conversions":`, below(clicks/8+1))
	number(`,"ctr":0.0`, below(10_000_000_000_000_000))
	return append(b, "}}\n"...)
}
