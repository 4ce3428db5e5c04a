package rawstate

// Store says which store the workers write to. Unlike their heartbeats, it stays when
// they are gone.
type Store struct {
	ID  string `json:"id"`
	URI string `json:"uri"`
	// Fingerprint tells the store from a copy of it, which has the same ID.
	Fingerprint string `json:"fingerprint"`
}
