package api

// Usage is an amount of traffic and its cost. Stored fields only grow, so that nodes can merge them by maximum.
type Usage struct {
	// Requests counts attempts, block probes included: each is paid for.
	Requests      uint64  `json:"requests"`
	Delivered     uint64  `json:"delivered"`
	Opaque        uint64  `json:"unseen"`
	Blocked       uint64  `json:"blocked"`
	BytesSent     uint64  `json:"bytes_sent"`
	BytesReceived uint64  `json:"bytes_received"`
	Cost          float64 `json:"cost"`
	BlockedCost   float64 `json:"blocked_cost"`
	Probes        uint64  `json:"probes"`

	// These describe requests that used no exit, and are not part of Requests.
	CacheHits    uint64  `json:"cache_hits"`
	AssetsDenied uint64  `json:"assets_denied"`
	BytesSaved   uint64  `json:"bytes_saved"`
	CostSaved    float64 `json:"cost_saved"`

	// These count the parts of Delivered and Opaque that were reclassified later. A report has them subtracted.
	RetractedDelivered uint64 `json:"retracted_delivered,omitempty"`
	RetractedOpaque    uint64 `json:"retracted_unseen,omitempty"`
}

// Bytes is the traffic in both directions.
func (u *Usage) Bytes() uint64 { return u.BytesSent + u.BytesReceived }

// Add adds v to u.
func (u *Usage) Add(v *Usage) {
	u.Requests += v.Requests
	u.Delivered += v.Delivered
	u.Opaque += v.Opaque
	u.Blocked += v.Blocked
	u.BytesSent += v.BytesSent
	u.BytesReceived += v.BytesReceived
	u.Cost += v.Cost
	u.BlockedCost += v.BlockedCost
	u.Probes += v.Probes
	u.CacheHits += v.CacheHits
	u.AssetsDenied += v.AssetsDenied
	u.BytesSaved += v.BytesSaved
	u.CostSaved += v.CostSaved
	u.RetractedDelivered += v.RetractedDelivered
	u.RetractedOpaque += v.RetractedOpaque
}

// Subtract returns u - v for each field, with a lower bound of 0.
func (u Usage) Subtract(v Usage) Usage {
	return Usage{
		getExcess(u.Requests, v.Requests), getExcess(u.Delivered, v.Delivered), getExcess(u.Opaque, v.Opaque), getExcess(u.Blocked, v.Blocked),
		getExcess(u.BytesSent, v.BytesSent), getExcess(u.BytesReceived, v.BytesReceived),
		getExcess(u.Cost, v.Cost), getExcess(u.BlockedCost, v.BlockedCost), getExcess(u.Probes, v.Probes),
		getExcess(u.CacheHits, v.CacheHits), getExcess(u.AssetsDenied, v.AssetsDenied), getExcess(u.BytesSaved, v.BytesSaved), getExcess(u.CostSaved, v.CostSaved),
		getExcess(u.RetractedDelivered, v.RetractedDelivered), getExcess(u.RetractedOpaque, v.RetractedOpaque),
	}
}

// getExcess returns by how much a exceeds b.
func getExcess[N uint64 | float64](a, b N) N { return a - min(a, b) }

// ApplyRetractions returns u with the retracted requests subtracted.
func (u Usage) ApplyRetractions() Usage {
	u.Delivered, u.RetractedDelivered = getExcess(u.Delivered, u.RetractedDelivered), 0
	u.Opaque, u.RetractedOpaque = getExcess(u.Opaque, u.RetractedOpaque), 0
	return u
}

// IsEmpty reports whether u has no traffic. It ignores the costs, which can differ from 0 by rounding alone.
func (u Usage) IsEmpty() bool {
	u.Cost, u.BlockedCost, u.CostSaved = 0, 0, 0
	return u == Usage{}
}
