"""Run a job by name: python launch.py --mapper=WordCountMapper --reducer=SumReducer FILE"""

from mincepie import launcher

if __name__ == "__main__":
    launcher.main()
