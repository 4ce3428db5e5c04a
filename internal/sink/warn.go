package sink

import (
	"log/slog"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// warnings logs what the sink works around. Sweeps meet the same things again and
// again, so each is logged once an hour, and only so many.
type warnings struct {
	log       *slog.Logger
	scheduler sched.Scheduler

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

// warn logs a message, unless it has lately done so for that key.
func (w *warnings) warn(key, message string, attrs ...any) {
	if w.isNews(key) {
		w.log.Warn(message, attrs...)
	}
}

func (w *warnings) isNews(key string) bool {
	const mostInAnHour = 100
	now := w.scheduler.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.logged == nil || now.Sub(w.since) > time.Hour {
		w.since, w.logged = now, map[string]bool{}
	}
	if w.logged[key] || len(w.logged) == mostInAnHour {
		return false
	}
	w.logged[key] = true
	return true
}

func (s *RawSink) warnOfFullScratch() {
	s.warnings.warn("scratch", "the scratch folder is full, so rows go to the store early, which is slower; give it more room, or raise SINK_SCRATCH_MAX_BYTES")
}
