"""`--all-nodes`: checks every node of a job, and an all-reduce between them.

Start at `flow`. Each node finds its place in the job (`layout`), and runs an `agent` that checks the node and reports
to one `coordinator` over TCP (`protocol`). `report` joins the nodes' results, and `render` prints them.
"""
