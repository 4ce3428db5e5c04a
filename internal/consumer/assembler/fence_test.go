package assembler

import (
	"fmt"
	"testing"
)

// effects returns all that workers have left in the store and on the broker.
func (r *rig) effects() string { return fmt.Sprint(r.list(""), r.letters, r.rejected, r.announced) }

func TestAWorkerThatHasLostItsShardActsOnNothingThatItReadsAfterwards(t *testing.T) {
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			for _, refused := range []string{"", "customer_id="} {
				for lostAfter := range story.script {
					r := newRig(t, story.script)
					r.refused = refused
					r.turn(lostAfter, false)
					if len(r.announced) > 0 {
						continue // Repeating a finalized event needs no lease.
					}
					before := r.effects()
					r.tickets++
					r.lostFrom = r.tickets
					if lived := r.turn(len(story.script), true); lived || r.effects() != before {
						t.Fatalf("after message %d it went on: %t, and turned\n%s\ninto\n%s", lostAfter, lived, before, r.effects())
					}
				}
			}
		})
	}
}

func TestAnAbortsStagingStaysUntilTheCheckpointHasPassedIt(t *testing.T) {
	r := newRig(t, []sent{rowsAt(1, 0, "a"), abortAt(1)})
	r.turn(1, true)
	r.committed = 1
	r.turn(1, false)
	if staged := r.staged(); len(staged) != 2 || r.progress.Aborted != 2 {
		t.Fatalf("before the checkpoint passes, the staging is %q", staged)
	}
	r.committed = 2
	r.turn(0, false)
	if staged := r.staged(); staged != nil || r.progress.Aborted != 0 {
		t.Errorf("afterwards it is %q", staged)
	}
}

func TestParkedMessagesStayIfTheShardIsLostWhileTheyAreStaged(t *testing.T) {
	r := newRig(t, []sent{rowsAt(1, 0, "a")})
	r.refused = "customer_id="
	r.readAll()
	r.refused, r.lostAt = "", ".segment"
	if lived := r.turn(0, false); lived || r.staged() == nil || r.parked() == nil {
		t.Errorf("it went on: %t, with %q staged and %q parked", lived, r.staged(), r.parked())
	}
}
