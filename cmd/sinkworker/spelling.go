package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// asStored spells a part of a partition's identity as paths and subjects have it.
func asStored(d partition.Dimension, text string) (string, error) {
	switch d {
	case partition.CustomerID:
		return partition.BareCustomerID(text), nil
	case partition.Run:
		return asRunID(text)
	default:
		return text, nil
	}
}

const googleAds = "google_ads"

var googleAdsCustomerID = regexp.MustCompile(`^\d{3}-\d{3}-\d{4}$`)

// hyphensMayCount reports whether a customer ID has hyphens that are not known to be for
// show, as those of Google Ads are. Where no source is named, the ID's form decides.
func hyphensMayCount(source, customerID string) bool {
	forShow := source == googleAds || source == "" && googleAdsCustomerID.MatchString(customerID)
	return !forShow && strings.Contains(customerID, "-")
}

// warnOfHyphens says that they are dropped from a customer ID, if they may count.
func warnOfHyphens(out *console, source, customerID string) {
	if hyphensMayCount(source, customerID) {
		out.note("Warning: the customer ID %s is stored as %s. If %s has IDs that differ only in their hyphens, write those as _.",
			customerID, partition.BareCustomerID(customerID), cmp.Or(source, "a source"))
	}
}

// rfc3339 captures an instant's date, time, fraction of a second and offset. The RFC
// allows lower case, and a space in place of the T, which is how Python prints one.
var rfc3339 = regexp.MustCompile(`(?i)^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$`)

// instant is a time in UTC, with every digit that it was given.
type instant struct {
	// seconds is like 2024-06-02T04:05:06, and fraction like .789 or empty.
	seconds, fraction string
}

func parseInstant(text string) (instant, bool) {
	parts := rfc3339.FindStringSubmatch(text)
	if parts == nil {
		return instant{}, false
	}
	t, err := time.Parse(time.RFC3339, parts[1]+"T"+parts[2]+strings.ToUpper(parts[4]))
	return instant{t.UTC().Format("2006-01-02T15:04:05"), parts[3]}, err == nil
}

// asRunID spells an RFC 3339 instant as a run ID. It leaves other text as it is, for the
// caller to judge.
func asRunID(text string) (string, error) {
	t, ok := parseInstant(text)
	if !ok {
		return text, nil
	}
	digits := strings.TrimPrefix(t.fraction, ".") + "000"
	run := t.seconds + "." + digits[:3] + "Z"
	if strings.Trim(digits[3:], "0") != "" {
		return "", fmt.Errorf("run_id %s is finer than a millisecond; if the rest may be dropped, give %s", partition.Quote(text), run)
	}
	return run, nil
}

// asUTC spells an RFC 3339 instant as extracted_at must be. It leaves alone what needs no
// change, and what is no instant.
func asUTC(text string) string {
	t, ok := parseInstant(text)
	utc := t.seconds + t.fraction
	if !ok || text == utc+"+00:00" || text == utc+"-00:00" {
		return text
	}
	return utc + "Z"
}
