package main

import (
	"strings"
	"testing"
)

func TestAnInstantBecomesARunIDIfNoDigitIsLost(t *testing.T) {
	for text, want := range map[string]string{
		"2024-06-02T04:05:06.789Z":               "2024-06-02T04:05:06.789Z",
		"2024-06-02T04:00:00+00:00":              "2024-06-02T04:00:00.000Z",
		"2024-06-02 04:00:00.250000+00:00":       "2024-06-02T04:00:00.250Z",
		"2024-06-02t04:00:00.5z":                 "2024-06-02T04:00:00.500Z",
		"2024-01-01T02:00:00.120000000000+05:30": "2023-12-31T20:30:00.120Z",
	} {
		if got, err := asRunID(text); got != want || err != nil {
			t.Errorf("%s gives %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"2024-06-02T04:00:00.1234Z", "2024-06-02T06:00:00.1230000000001+02:00"} {
		if got, err := asRunID(text); err == nil || !strings.HasSuffix(err.Error(), "give 2024-06-02T04:00:00.123Z") {
			t.Errorf("%s gives %s, %v", text, got, err)
		}
	}
}

func TestWhatIsNoInstantIsLeftToBeRefused(t *testing.T) {
	for _, text := range []string{"", "2024-06-02", "2024-06-02T04:00:00", "2024-02-30T04:00:00Z", "2024-06-02T4:00:00Z", "2024-06-02T04:00:00+24:00", "2016-12-31T23:59:60Z"} {
		if run, err := asRunID(text); run != text || err != nil || asUTC(text) != text {
			t.Errorf("%q gives %q, %v, and %q", text, run, err, asUTC(text))
		}
	}
}

func TestExtractedAtKeepsItsDigits(t *testing.T) {
	for text, want := range map[string]string{
		"2024-06-01T21:05:06.1234567890-07:00": "2024-06-02T04:05:06.1234567890Z",
		"2024-06-02 04:05:06+00:00":            "2024-06-02T04:05:06Z",
		"2024-06-02T04:05:06.70+00:00":         "2024-06-02T04:05:06.70+00:00",
	} {
		if got := asUTC(text); got != want {
			t.Errorf("%s gives %s; want %s", text, got, want)
		}
	}
}
