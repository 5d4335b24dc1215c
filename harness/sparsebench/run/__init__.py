"""From a request to stored results: the plan, the steps of a job, and the commands built from them."""
