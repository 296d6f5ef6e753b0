package outcome

import "fmt"

// Signature is the comparable part of a response; the manual calls it a shape.
// The JSON names are part of the API and of the state format.
type Signature struct {
	// Status is 0 inside TLS, where only Size is known.
	Status int `json:"status,omitempty"`
	// Size is the body's length on the wire. Inside TLS it includes the head.
	Size  int64  `json:"size"`
	Type  string `json:"type,omitempty"`
	Title string `json:"title,omitempty"`
	// Redirect is a redirect's target, without its query.
	Redirect string `json:"redirect,omitempty"`
}

// IsEncrypted reports whether the response was inside TLS.
func (s Signature) IsEncrypted() bool { return s.Status == 0 }

// String describes the signature to an operator.
func (s Signature) String() string {
	switch {
	case s.IsEncrypted():
		return fmt.Sprintf("an encrypted response of about %d bytes", s.Size)
	case s.Redirect != "":
		return fmt.Sprintf("a %d to %q", s.Status, s.Redirect)
	case s.Title != "":
		return fmt.Sprintf("a %d of about %d bytes, titled %q", s.Status, s.Size, s.Title)
	}
	return fmt.Sprintf("a %d of about %d bytes", s.Status, s.Size)
}

// SizeTolerance is how many bytes two responses from one template may differ by: 16 for
// a request id, date or address, and 1/128 of size for tokens and their compression.
func SizeTolerance(size int64) int64 { return 16 + size/128 }

// IsSimilarSize reports whether responses of a and b bytes could come from one template.
func IsSimilarSize(a, b int64) bool { return max(a-b, b-a) <= SizeTolerance(max(a, b)) }
